"""Detrending and z-scoring a run, and removing its confounds."""

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import AnyArray

_CLEAN_VOXELS = 512  # at a time, to stay in cache


def clean(
    bold: AnyArray, confounds: AnyArray | None = None, times: AnyArray | None = None
) -> NDArray[np.float32]:
    """Remove the mean, the linear trend and any confounds from (scans, voxels), and z-score.

    Equal to nilearn's `signal.clean`, but a voxel with nothing left but rounding becomes zero.
    `times` are the scans', if not evenly spaced. With all times alike there is no trend.
    """
    n_scans = len(bold)
    times = np.arange(n_scans) if times is None else times
    nuisance = np.column_stack([times, *([] if confounds is None else confounds.T)])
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
