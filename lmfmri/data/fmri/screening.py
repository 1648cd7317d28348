"""Faults that show only in a subject's data: missing scans, and copies of another subject."""

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import AnyArray, Indices, Mask
from lmfmri.errors import InputError

_SKETCH_ROWS = 8
_SAMPLE_VOXELS = 2000
_COPY_CORRELATION = 0.999
_FAR_FROM_ZERO_SDS = 3


def missing_rows(bold: AnyArray) -> Mask:
    """Mark the rows of (scans, voxels) that are missing, or that were set to zero."""
    sample = bold[:, :: max(1, bold.shape[1] // _SAMPLE_VOXELS)].astype(np.float64)
    known = np.isfinite(sample)
    sample = sample[:, (known.mean(axis=0) > 0.5) & np.nan_to_num(sample).any(axis=0)]
    if not sample.size:
        return np.zeros(len(bold), dtype=bool)
    # One bad voxel is only that, unless there is no other.
    missing = (~np.isfinite(sample)).mean(axis=1) > 0.5
    zeroed = ~sample.any(axis=1)
    rest = np.nan_to_num(sample[~(missing | zeroed)])
    if (
        not len(rest)
        or np.median(abs(rest.mean(axis=0)) - _FAR_FROM_ZERO_SDS * rest.std(axis=0)) <= 0
    ):
        zeroed[:] = False  # in centred data, zero is an ordinary value
    return np.asarray(missing | zeroed)


def sketch(series: NDArray[np.float32], voxels: Indices, n_channels: int) -> AnyArray:
    """Return (8, scans): random sums of (voxels, scans), which are alike only for the same data."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], "f4"), (_SKETCH_ROWS, n_channels))
    return np.asarray(signs[:, voxels] @ series)


def find_copies(sketches: dict[str, AnyArray], n_scans: list[int]) -> dict[str, str]:
    """Return the subjects who are copies, each with its original. `n_scans` is per fold.

    Two subjects who share only some of their data are refused.
    """
    names, alike = list(sketches), list[Mask]()
    for fold in np.split(np.array(list(sketches.values())), np.cumsum(n_scans)[:-1], axis=2):
        rows = np.array(fold, dtype=np.float64).reshape(len(names), -1)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-30)
        alike.append(rows @ rows.T > _COPY_CORRELATION)
    copies: dict[str, str] = {}
    for first, second in np.argwhere(np.triu(np.any(alike, axis=0), 1)):
        if not all(same[first, second] for same in alike):
            number = next(n for n, same in enumerate(alike, 1) if same[first, second])
            raise InputError(
                f"Subjects {names[first]} and {names[second]} have the same data in fold {number}. "
                "One of their files seems to be a copy of the other's."
            )
        copies.setdefault(names[second], names[first])
    return copies
