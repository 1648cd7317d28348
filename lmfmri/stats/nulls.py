"""P-values from scores of data whose timing was spoilt."""

import numpy as np

from lmfmri.arrays import Array

_STRATA = 10


def shift_p(draws: Array) -> float:
    """Return the share of draws that reach the first, the observed one, counting that too."""
    if not np.isfinite(draws[0]):
        return np.nan
    return float(np.mean(draws[np.isfinite(draws)] >= draws[0] - 1e-7))


def join_nulls(draws: Array, weights: Array) -> Array:
    """Add up several cohorts' (cohorts, draws), each with its observed statistic first.

    Cohorts may share stories and so their luck. Their nulls are therefore added in sorted order,
    which gives the widest sum that any dependence between them could.
    """
    return np.asarray(weights @ np.column_stack([draws[:, 0], np.sort(draws[:, 1:], axis=1)]))


def pooled_p(observed: Array, null: Array, autocorrelation: Array) -> Array:
    """Test each voxel against the (draws, voxels) null of those of like autocorrelation.

    Refitting each voxel thousands of times is out of reach, and the null's width depends on a
    voxel mainly through its autocorrelation.
    """
    p, known = np.full(len(observed), np.nan), np.flatnonzero(np.isfinite(observed))
    for members in np.array_split(known[np.argsort(autocorrelation[known])], _STRATA):
        pool = np.sort(null[:, members], axis=None)
        pool = pool[np.isfinite(pool)]
        p[members] = (1 + len(pool) - pool.searchsorted(observed[members])) / (1 + len(pool))
    return p


def false_discovery(p: Array) -> Array:
    """Return Benjamini and Hochberg's adjusted p-values."""
    from scipy.stats import false_discovery_control

    q, known = p.copy(), np.isfinite(p)
    if known.any():
        q[known] = false_discovery_control(p[known])
    return q
