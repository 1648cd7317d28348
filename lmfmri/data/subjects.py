"""A subject's BOLD, cleaned run by run and stored so that a shard of voxels can be mapped."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.bold import companions, is_text_matrix, read_bold
from lmfmri.data.confounds import read_confounds
from lmfmri.data.screening import check_scans, sketch
from lmfmri.data.study import Study
from lmfmri.errors import InputError
from lmfmri.store import Store, make_key
from lmfmri.store.keys import TEXT_MATRIX_VERSION

# Shards do not depend on the number of actors, so neither do their keys or their results.
SHARD_VOXELS = 4096
_CLEAN_VOXELS = 512  # at a time, to stay in cache


@dataclass(frozen=True)
class Shard:
    """The usable voxels `start:stop` of a prepared subject."""

    kind: ClassVar[str] = "shard"

    subject_key: str
    start: int
    stop: int

    @cached_property
    def name(self) -> str:
        """A subject's key holds the folds."""
        return f"{self.subject_key.partition('/')[2]}-{self.start}-{self.stop}"

    @property
    def cost(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Subject:
    """`voxels` are positions in the study's channels; those left out are counted by cause."""

    name: str
    key: str
    voxels: NDArray[np.int64]
    n_constant: int
    n_not_finite: int

    @property
    def shards(self) -> list[Shard]:
        starts = range(0, len(self.voxels), SHARD_VOXELS)
        return [Shard(self.key, s, min(s + SHARD_VOXELS, len(self.voxels))) for s in starts]


def subject_keys(store: Store, study: Study) -> dict[str, str]:
    folds = [[fold.run, fold.start, fold.stop] for fold in study.folds]
    shared: dict[str, Any] = {
        "channels": hashlib.sha256(study.channels.tobytes()).hexdigest(),
        "scans": [[run.n_scans for run in study.runs], *folds],
        "grid": study.grid.to_json() if study.resample else None,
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


def clean(bold: NDArray[Any], confounds: NDArray[np.float64] | None = None) -> NDArray[np.float32]:
    """Remove the mean, the linear trend and any confounds from (scans, voxels), and z-score.

    Equal to nilearn's `signal.clean`, but a voxel with nothing left but rounding becomes zero.
    """
    n_scans = len(bold)
    nuisance = np.column_stack([np.arange(n_scans), *([] if confounds is None else confounds.T)])
    nuisance = (nuisance - nuisance.mean(axis=0))[:, np.ptp(nuisance, axis=0) > 0]
    basis, sizes, _ = np.linalg.svd(
        nuisance / np.linalg.norm(nuisance, axis=0), full_matrices=False
    )
    basis = basis[:, sizes > 1e-10]
    epsilon = np.finfo(bold.dtype if bold.dtype == np.float32 else np.float64).eps
    cleaned = np.empty(bold.shape, dtype=np.float32)
    for start in range(0, bold.shape[1], _CLEAN_VOXELS):
        values = bold[:, start : start + _CLEAN_VOXELS].astype(np.float64)
        rounding = max(float(epsilon), 1e-13) * np.abs(values).max(axis=0)
        values -= values.mean(axis=0)
        values -= basis @ (basis.T @ values)
        spread = np.sqrt(np.einsum("sv,sv->v", values, values) / (n_scans - 1))
        cleaned[:, start : start + _CLEAN_VOXELS] = values / np.where(
            spread > rounding, spread, np.inf
        )
    return cleaned


def prepare_subject(store: Store, key: str, study: Study, name: str) -> None:
    """Store the voxels that are finite and vary in every fold, as (voxels, scans)."""
    finite, varying = np.ones((2, len(study.channels)), dtype=bool)
    cleaned: list[NDArray[np.float32]] = []
    seen: dict[bytes, Path] = {}
    for index, (run, file) in enumerate(zip(study.runs, study.bold[name], strict=True)):
        bold, confounds = read_bold(file, study.channels, study.grid), None
        if study.confound_files:
            columns = read_confounds(study.confound_files[name][index], study.confounds, len(bold))
            confounds = np.column_stack([*columns.values()])[: run.n_scans] if columns else None
        bold = bold[: run.n_scans]
        check_scans(file, bold)
        finite &= np.isfinite(bold).all(axis=0)
        series = clean(bold if finite.all() else np.where(finite, bold, 0), confounds)
        varying &= finite & series.any(axis=0)
        for scans in (slice(fold.start, fold.stop) for fold in study.folds if fold.run == index):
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
