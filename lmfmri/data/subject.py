"""A subject's responses, cleaned run by run and stored so that a shard of voxels can be mapped."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import Array, Indices, Mask
from lmfmri.data.fmri.bold import is_text_matrix
from lmfmri.data.fmri.cleaning import clean
from lmfmri.data.fmri.screening import missing_rows, sketch
from lmfmri.data.recording import Responses
from lmfmri.data.shapes.common import MIN_FOLD_ROWS, Participant, Study
from lmfmri.encoding.splits import Part, Splits
from lmfmri.errors import InputError
from lmfmri.store import Store, make_key
from lmfmri.store.keys import TEXT_MATRIX_VERSION

# Shards do not depend on the number of actors, so neither do their keys or their results.
SHARD_VOXELS = 4096


@dataclass(frozen=True)
class Shard:
    """The usable voxels `start:stop` of a prepared subject, whose `tag` it has.

    If it has `counted` (test scores, voxels), only voxels that count in some fold are scored.
    """

    kind: ClassVar[str] = "shard"

    subject_key: str
    tag: str
    start: int
    stop: int
    splits: Splits = field(compare=False)
    selection: str = ""  # the hash of `counted`
    counted: Mask | None = field(default=None, compare=False)

    @cached_property
    def name(self) -> str:
        """Its file among a problem's results."""
        name = f"{self.tag.partition('/')[2]}-{self.start}-{self.stop}"
        return f"{name}-{self.selection}" if self.selection else name

    @property
    def width(self) -> int:
        return self.stop - self.start

    @cached_property
    def scored(self) -> Indices | slice:
        """Those of its voxels that are scored."""
        return slice(None) if self.counted is None else np.flatnonzero(self.counted.any(axis=0))

    @cached_property
    def cost(self) -> int:
        return len(np.arange(self.width)[self.scored])


@dataclass(frozen=True)
class Subject:
    """A prepared subject.

    Attributes
    ----------
    voxels : its usable channels, of `n_channels`. The others are counted by cause.
    missing : those of its censored rows that had no values.
    """

    name: str
    key: str
    splits: Splits
    voxels: Indices
    n_channels: int
    n_constant: int
    n_not_finite: int
    missing: list[int]

    @cached_property
    def tag(self) -> str:
        """Stands for its data and its folds, in the keys of all that is made from them."""
        fields = self.splits.key_fields()
        return f"{self.key}-{make_key('subject', splits=fields)[-12:]}" if fields else self.key

    @property
    def shards(self) -> list[Shard]:
        n = len(self.voxels)
        return [
            Shard(self.key, self.tag, start, min(start + SHARD_VOXELS, n), self.splits)
            for start in range(0, n, SHARD_VOXELS)
        ]


class _Cleaned(NamedTuple):
    """One recording's (rows, channels), with zeros in its censored rows."""

    series: NDArray[np.float32]
    finite: Mask
    varying: Mask
    censored: Mask
    missing: Mask


def subject_keys(store: Store, study: Study) -> dict[str, str]:
    is_text = any(is_text_matrix(each.recordings[0].file) for each in study.participants.values())
    keys = {}
    for name, own in study.participants.items():
        fields: dict[str, Any] = {
            "files": store.fingerprint(own.files),
            "channels": hashlib.sha256(own.channels.tobytes()).hexdigest(),
            "scans": [own.splits.run_rows, *own.splits.parts],
            "grid": own.space.to_json() if study.entry.resample else None,
            "confounds": study.confounds,
        }
        if is_text:
            fields["version"] = TEXT_MATRIX_VERSION
        if any(reading := [recording.key_fields() for recording in own.recordings]):
            fields["reading"] = reading
        if len(own.splits.parts) > len(own.splits.folds):
            fields["folds"] = own.splits.stored_sizes()
        keys[name] = make_key("subject", **fields)
    return keys


def sketch_key(subject_key: str) -> str:
    """Where a subject's sketch is. It is stored last, so it marks the subject as prepared."""
    return make_key("sketch", subject=subject_key)


def prepare_subject(store: Store, key: str, participant: Participant) -> None:
    """Store the voxels that are finite and vary in every fold, as (voxels, rows).

    Only one recording is in memory at a time. The others wait on the disk.
    """
    splits, n_channels = participant.splits, len(participant.channels)
    finite, varying = np.ones((2, n_channels), dtype=bool)
    censored, missing, ceilings, seen = [], [], [], dict[bytes, Path]()
    with store.draft() as scratch, store.draft() as draft:
        for number, recording in enumerate(participant.recordings):
            raw = recording.read(participant.space, participant.channels, splits.run_rows[number])
            own = _clean(recording.file, raw, splits, number)
            finite, varying = finite & own.finite, varying & own.varying
            censored.append(own.censored)
            missing.append(own.missing)
            ceilings += [] if raw.ceiling is None else [raw.ceiling]
            np.save(scratch / f"{number}.npy", np.ascontiguousarray(own.series.T))
            digest = hashlib.sha256(np.ascontiguousarray(raw.values).data).digest()
            if (
                twin := seen.setdefault(digest, recording.file)
            ) != recording.file and varying.any():
                raise InputError(f"{recording.file} holds the same data as {twin}.")
        voxels = np.flatnonzero(varying)
        censored_rows = _stored_places(censored, splits.parts)
        left_out = {
            "n_constant": int((finite & ~varying).sum()),
            "n_not_finite": int((~finite).sum()),
            "censored": censored_rows,
            "missing": _stored_places(missing, splits.parts),
        }
        _check_rows_left(participant, censored_rows)
        series = _join(scratch, splits, voxels, draft / "bold.npy")
        found = sketch(series, voxels, n_channels)
        np.save(draft / "voxels.npy", voxels)
        (draft / "left_out.json").write_text(json.dumps(left_out))
        if splits.holdout and len(ceilings) == splits.holdout.n_test:
            np.save(draft / "ceiling.npy", np.mean(ceilings, axis=0)[voxels])
        if censored_rows or not store.has(key):  # release 0.1 stored missing scans as data
            store.publish_draft(key, draft)
    store.write_arrays(sketch_key(key), {"sketch": found})


def load_subject(store: Store, name: str, key: str, participant: Participant) -> Subject:
    left_out = json.loads(store.path(key, "left_out.json").read_bytes())
    return Subject(
        name,
        key,
        replace(participant.splits, censored=tuple(left_out.get("censored", ()))),
        np.load(store.path(key, "voxels.npy")),
        len(participant.channels),
        left_out["n_constant"],
        left_out["n_not_finite"],
        left_out.get("missing", []),
    )


def map_subject(store: Store, key: str) -> NDArray[np.float32]:
    """Map a subject from disk as (voxels, rows), the folds end to end."""
    return np.asarray(np.load(store.path(key, "bold.npy"), mmap_mode="r"))


def repeats_ceiling(store: Store, subject: Subject) -> Array | None:
    """Return each usable voxel's noise ceiling, if the subject's test stories have repeats."""
    is_stored = "ceiling.npy" in store.checksums(subject.key)
    return np.load(store.path(subject.key, "ceiling.npy")) if is_stored else None


def _clean(file: Path, raw: Responses, splits: Splits, number: int) -> _Cleaned:
    missing = missing_rows(raw.values)
    censored = missing if raw.censored is None else missing | raw.censored
    if len(kept := np.flatnonzero(~censored)) < MIN_FOLD_ROWS:
        raise InputError(f"{file} has only {len(kept)} rows that are neither missing nor censored.")
    values = raw.values[kept] if censored.any() else raw.values
    finite = np.isfinite(values).all(axis=0)
    series = clean(
        values if finite.all() else np.where(finite, values, 0),
        None if raw.confounds is None else raw.confounds[kept],
        kept if splits.in_time else np.zeros(len(kept)),
    )
    varying = finite & series.any(axis=0)
    for fold in splits.folds:
        edges = [kept.searchsorted([p.start, p.stop]) for p in fold if p.recording == number]
        if len(own := np.concatenate([values[:0], *(values[a:b] for a, b in edges)])) > 1:
            varying &= (own != own[0]).any(axis=0)
    if censored.any():
        series = np.insert(series, np.flatnonzero(censored) - np.arange(censored.sum()), 0, axis=0)
    return _Cleaned(series, finite, varying, censored, missing)


def _stored_places(marked: list[Mask], parts: list[Part]) -> list[int]:
    """Turn each recording's marked rows into places in the stored subject."""
    stored = np.concatenate([marked[part.recording][part.start : part.stop] for part in parts])
    return np.flatnonzero(stored).tolist()


def _check_rows_left(participant: Participant, censored: list[int]) -> None:
    splits = replace(participant.splits, censored=tuple(censored))
    for fold, n_rows in zip(splits.folds, splits.sizes(), strict=True):
        if n_rows < MIN_FOLD_ROWS:
            raise InputError(
                f"{participant.recordings[fold[0].recording].file}: without its missing and "
                f"censored rows, a fold has only {n_rows}. It needs {MIN_FOLD_ROWS}."
            )


def _join(scratch: Path, splits: Splits, voxels: Indices, path: Path) -> NDArray[np.float32]:
    """Write these voxels of the recordings in `scratch` as one array, and return it mapped."""
    runs = [np.load(scratch / f"{n}.npy", mmap_mode="r") for n in range(len(splits.runs))]
    header = {"descr": "<f4", "fortran_order": False}
    with path.open("wb") as file:  # a mapped file would end the process on a full disk
        shape = (len(voxels), sum(splits.stored_sizes()))
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
        for start in range(0, len(voxels), SHARD_VOXELS // 4):
            at = voxels[start : start + SHARD_VOXELS // 4]
            file.write(np.hstack([runs[number][at, a:b] for number, a, b in splits.parts]).data)
    return np.asarray(np.load(path, mmap_mode="r" if len(voxels) else None))
