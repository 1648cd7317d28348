"""Spaces of features side by side, and the variance that they explain alone and together."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lmfmri.arrays import Array
from lmfmri.encoding.spectrum import power


def two_band_weights(*bands: Sequence[Array], ratio: float) -> tuple[float, float]:
    """Weigh two kernels so that the second has `ratio` times the trace of the first.

    Their sum keeps the geometric mean of their traces, so neither order is favoured.
    """
    first, second = (power(band) or 1 for band in bands)
    total = math.sqrt(first * second) / (1 + ratio)
    return total / first, ratio * total / second


def join_bands(bands: Sequence[Sequence[Array]], weights: Iterable[float]) -> list[Array]:
    """Return the runs whose kernel is the weighted sum of the bands' kernels."""
    used = [(band, np.sqrt(np.float64(w))) for band, w in zip(bands, weights, strict=True) if w]
    return [np.hstack([root * band[n] for band, root in used]) for n in range(len(bands[0]))]


def partition(first: Array, second: Array, joint: Array) -> dict[str, Array]:
    """Split explained variance, taken as R |R|, given the R of each space and of both."""
    a, b, both = (r * np.abs(r) for r in (first, second, joint))
    return {"unique_first": both - b, "unique_second": both - a, "shared": a + b - both}
