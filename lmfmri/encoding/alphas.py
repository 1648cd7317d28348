"""Grids of ridge penalties, and how far one may move or grow to suit a design's scale."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lmfmri.errors import InputError

type Criterion = Literal["r", "r2"]

PAPER_ALPHAS = tuple(float(alpha) for alpha in np.logspace(1, 5, 10))
# The second band's share of a kernel's trace, over the first band's.
BAND_RATIOS = (0.1, 1.0, 10.0)

_STEP = PAPER_ALPHAS[1] / PAPER_ALPHAS[0]
_MAX_FURTHER = 6
# A voxel responds if its R is this many times 1 / sqrt(scans), the spread of R under white noise.
_RESPONSIVE = 3.0
# This far above the largest eigenvalue, an alpha only rescales the prediction.
_FLAT = 10.0


def check_alphas(alphas: ArrayLike) -> NDArray[np.float64]:
    """Return the distinct alphas in rising order."""
    values = np.unique(np.asarray(alphas, dtype=np.float64))
    if not values.size or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"Alphas must be positive and finite; found {values.tolist()}.")
    return values


def responsive_r(n_scans: int) -> float:
    return _RESPONSIVE / math.sqrt(n_scans)


def slide(alphas: NDArray[np.float64], top: float) -> NDArray[np.float64]:
    """Centre a grid on the largest eigenvalue, `top`, if it does not reach well below and above.

    On such a grid the alphas score alike, so no voxel could show which way to widen it.
    """
    if not top or alphas[0] * _FLAT <= top <= alphas[-1]:
        return alphas
    return alphas * _STEP ** round(math.log(top / math.sqrt(alphas[0] * alphas[-1]), _STEP))


def beyond(alphas: NDArray[np.float64], top: float) -> tuple[list[float], list[float]]:
    """Return the grid's smallest and largest alpha, each followed by those further out."""
    lower = [float(alphas[0] / _STEP**n) for n in range(_MAX_FURTHER + 1)]
    upper = [float(alphas[-1] * _STEP**n) for n in range(_MAX_FURTHER + 1)]
    return lower, [alpha for alpha in upper if alpha < _FLAT * _STEP * top]
