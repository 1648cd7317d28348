"""`scores.parquet` and the group maps."""

import hashlib
import re
from pathlib import Path

import nibabel
import numpy as np
import pyarrow
import pyarrow.parquet

from lmfmri.data.study import Study
from lmfmri.report.results import Result
from lmfmri.store import Store


def write_scores(out: Path, store: Store, results: list[Result]) -> None:
    """Write one row per model and subject."""
    rows = [
        {"model": result.model, **subject, "family": result.family, "trained": result.trained}
        | result.metrics
        | {"step": result.step, "simulated": result.simulated}
        | {"checkpoint": result.checkpoint and str(store.path(result.checkpoint))}
        for result in results
        for subject in result.subjects
    ]
    draft = out / ".scores.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), draft)
    draft.replace(out / "scores.parquet")


def map_path(out: Path, model: str) -> Path:
    """Name a model's folder after it; a hash keeps apart names that had to be changed."""
    name = re.sub(r"[^\w.@+=-]+", "_", model)[-100:].strip("._")
    if name != model:
        name += "-" + hashlib.sha256(model.encode()).hexdigest()[:6]
    return out / "maps" / name / "mean_r.nii.gz"


def write_map(out: Path, store: Store, study: Study, result: Result) -> None:
    """Write the mean R over subjects, with NaN wherever no subject has a score."""
    volume = np.full(np.prod(study.grid.shape), np.nan, dtype=np.float32)
    volume[study.channels] = store.read_arrays(result.summary)["mean_r"]
    image = nibabel.Nifti1Image(volume.reshape(study.grid.shape, order="F"), study.grid.affine)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = "lmfmri mean R" + (", SIMULATED data" if study.simulated else "")
    path = map_path(out, result.model)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(draft := path.with_name(f".{path.name}"))
    draft.replace(path)


def remove_map(out: Path, model: str) -> None:
    """Remove a map that belongs to another analysis than the table beside it."""
    map_path(out, model).unlink(missing_ok=True)
