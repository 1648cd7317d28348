"""A subject's BOLD, cleaned run by run and stored so that a shard of voxels can be mapped."""

import hashlib
import json
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.bold import read_bold
from lmfmri.data.study import Study
from lmfmri.errors import InputError
from lmfmri.store import Store, make_key

# Shards do not depend on the number of actors, so neither do their keys or their results.
SHARD_VOXELS = 4096


@dataclass(frozen=True)
class Shard:
    """The usable voxels `start:stop` of a prepared subject."""

    subject_key: str
    start: int
    stop: int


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
    channels = hashlib.sha256(study.channels.tobytes()).hexdigest()
    scans = [[run.n_scans for run in study.runs], *map(astuple, study.folds)]
    return {
        name: make_key("subject", files=store.fingerprint(files), channels=channels, scans=scans)
        for name, files in study.bold.items()
    }


def clean(bold: NDArray[Any]) -> NDArray[np.float32]:
    """Detrend and z-score (scans, voxels). A voxel with nothing left but rounding becomes zero."""
    values = bold.astype(np.float64)
    epsilon = np.finfo(bold.dtype if bold.dtype == np.float32 else np.float64).eps
    rounding = max(float(epsilon), 1e-13) * np.abs(values).max(axis=0)
    ramp = np.arange(len(values)) - (len(values) - 1) / 2
    values -= values.mean(axis=0)
    values -= np.outer(ramp, ramp @ values / (ramp @ ramp))
    spread = np.sqrt(np.einsum("sv,sv->v", values, values) / len(values))
    values /= np.where(spread > rounding, spread, np.inf)
    return values.astype(np.float32)


def prepare_subject(store: Store, key: str, study: Study, name: str) -> None:
    """Store the voxels that are finite and vary in every fold, as (voxels, scans)."""
    finite, varying = np.ones((2, len(study.channels)), dtype=bool)
    cleaned: list[NDArray[np.float32]] = []
    seen: dict[bytes, Path] = {}
    for index, (run, file) in enumerate(zip(study.runs, study.bold[name], strict=True)):
        bold = read_bold(file, study.channels)[: run.n_scans]
        finite &= np.isfinite(bold).all(axis=0)
        series = clean(np.where(finite, bold, 0))
        varying &= finite & series.any(axis=0)
        for scans in (slice(fold.start, fold.stop) for fold in study.folds if fold.run == index):
            varying &= (bold[scans] != bold[scans.start]).any(axis=0)
            cleaned.append(series[scans])
        twin = seen.setdefault(hashlib.sha256(np.ascontiguousarray(bold).data).digest(), file)
        if twin != file and varying.any():
            raise InputError(f"{file} holds the same data as {twin}.")
    voxels = np.flatnonzero(varying)
    counts = {"n_constant": int((finite & ~varying).sum()), "n_not_finite": int((~finite).sum())}
    with store.publish(key) as draft:
        draft.mkdir()
        series = np.empty((len(voxels), sum(map(len, cleaned))), dtype=np.float32)
        np.concatenate([fold.T[voxels] for fold in cleaned], axis=1, out=series)
        np.save(draft / "bold.npy", series)
        np.save(draft / "voxels.npy", voxels)
        (draft / "left_out.json").write_text(json.dumps(counts))


def load_subject(store: Store, name: str, key: str) -> Subject:
    voxels = np.load(store.path(f"{key}/voxels.npy"))
    return Subject(name, key, voxels, **store.read_json(f"{key}/left_out.json"))


def map_shard(store: Store, shard: Shard, n_scans: list[int]) -> list[NDArray[np.float32]]:
    """Map a shard from disk, as one (scans, voxels) view per fold."""
    series = np.load(store.path(f"{shard.subject_key}/bold.npy"), mmap_mode="r")
    return np.split(series[shard.start : shard.stop].T, np.cumsum(n_scans)[:-1])
