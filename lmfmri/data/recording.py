"""A subject's BOLD, cleaned run by run and stored so that a shard of voxels can be mapped."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import Indices
from lmfmri.data.fmri.bold import is_text_matrix, read_bold
from lmfmri.data.fmri.cleaning import clean
from lmfmri.data.fmri.confounds import read_confounds
from lmfmri.data.fmri.images import companions
from lmfmri.data.fmri.screening import check_scans, sketch
from lmfmri.data.study import Study
from lmfmri.errors import InputError
from lmfmri.store import Store, make_key
from lmfmri.store.keys import TEXT_MATRIX_VERSION

# Shards do not depend on the number of actors, so neither do their keys or their results.
SHARD_VOXELS = 4096


@dataclass(frozen=True)
class Shard:
    """The usable voxels `start:stop` of a prepared subject."""

    kind: ClassVar[str] = "shard"

    subject_key: str
    start: int
    stop: int

    @cached_property
    def name(self) -> str:
        """Its file among a problem's results. The subject's key stands for the folds too."""
        return f"{self.subject_key.partition('/')[2]}-{self.start}-{self.stop}"

    @property
    def cost(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Subject:
    """A prepared subject. `voxels` are its usable channels; the others are counted by cause."""

    name: str
    key: str
    voxels: Indices
    n_constant: int
    n_not_finite: int

    @property
    def shards(self) -> list[Shard]:
        starts = range(0, len(self.voxels), SHARD_VOXELS)
        return [Shard(self.key, s, min(s + SHARD_VOXELS, len(self.voxels))) for s in starts]


def subject_keys(store: Store, study: Study) -> dict[str, str]:
    folds = [[fold.run, fold.start, fold.stop] for fold in study.splits.folds]
    shared: dict[str, Any] = {
        "channels": hashlib.sha256(study.channels.tobytes()).hexdigest(),
        "scans": [[run.clock.n for run in study.runs], *folds],
        "grid": study.space.to_json() if study.resample else None,
        "confounds": study.confounds,
    }
    if any(is_text_matrix(files[0]) for files in study.bold.values()):
        shared["version"] = TEXT_MATRIX_VERSION
    return {
        name: make_key("subject", files=store.fingerprint(input_files(study, name)), **shared)
        for name in study.bold
    }


def input_files(study: Study, name: str) -> list[Path]:
    files = [part for file in study.bold[name] for part in companions(file)]
    return files + study.confound_files.get(name, [])


def sketch_key(subject_key: str) -> str:
    """Where a subject's sketch is. It is stored last, and only if the subject has no bad scan."""
    return make_key("sketch", subject=subject_key)


def prepare_subject(store: Store, key: str, study: Study, name: str) -> None:
    """Store the voxels that are finite and vary in every fold, as (voxels, scans)."""
    finite, varying = np.ones((2, len(study.channels)), dtype=bool)
    cleaned: list[NDArray[np.float32]] = []
    seen: dict[bytes, Path] = {}
    for index, (run, file) in enumerate(zip(study.runs, study.bold[name], strict=True)):
        bold, confounds = read_bold(file, study.channels, study.space), None
        if study.confound_files:
            columns = read_confounds(study.confound_files[name][index], study.confounds, len(bold))
            confounds = np.column_stack([*columns.values()])[: run.clock.n] if columns else None
        bold = bold[: run.clock.n]
        check_scans(file, bold)
        finite &= np.isfinite(bold).all(axis=0)
        series = clean(bold if finite.all() else np.where(finite, bold, 0), confounds)
        varying &= finite & series.any(axis=0)
        for scans in (
            slice(fold.start, fold.stop) for fold in study.splits.folds if fold.run == index
        ):
            varying &= (bold[scans] != bold[scans.start]).any(axis=0)
            cleaned.append(series[scans])
        twin = seen.setdefault(hashlib.sha256(np.ascontiguousarray(bold).data).digest(), file)
        if twin != file and varying.any():
            raise InputError(f"{file} holds the same data as {twin}.")
    voxels = np.flatnonzero(varying)
    counts = {"n_constant": int((finite & ~varying).sum()), "n_not_finite": int((~finite).sum())}
    series = np.empty((len(voxels), sum(map(len, cleaned))), dtype=np.float32)
    np.concatenate([fold.T[voxels] for fold in cleaned], axis=1, out=series)
    if not store.has(key):
        with store.publish(key) as draft:
            np.save(draft / "bold.npy", series)
            np.save(draft / "voxels.npy", voxels)
            (draft / "left_out.json").write_text(json.dumps(counts))
    store.write_arrays(sketch_key(key), {"sketch": sketch(series, voxels, len(study.channels))})


def load_subject(store: Store, name: str, key: str) -> Subject:
    voxels = np.load(store.path(key, "voxels.npy"))
    return Subject(name, key, voxels, **json.loads(store.path(key, "left_out.json").read_bytes()))


def map_subject(store: Store, key: str) -> NDArray[np.float32]:
    """Map a subject from disk as (voxels, scans), the folds end to end."""
    return np.asarray(np.load(store.path(key, "bold.npy"), mmap_mode="r"))
