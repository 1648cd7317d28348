"""Choosing among fits by their inner folds, with the voxels of a pool sharing their strength.

One voxel's inner scores are noisy, so on little data its best fit is mostly luck, and does worse in
the test than any one fit would. A voxel therefore takes the fit with the best mean in its pool,
unless another is clearly better for it. No test score enters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmfmri.arrays import AnyArray, Array, Indices, Mask
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.scores import TIE

# Margins, in units of 1 / sqrt(scans): the spread of a correlation under white noise.
CLEARLY, SLIGHTLY = 4.5, 2.0


class Fits(NamedTuple):
    """Inner and test scores: (fits, folds, voxels), or (folds, voxels) once one is chosen."""

    inner: Array
    test: Array

    @classmethod
    def stack(cls, fits: Sequence[tuple[Array, Array]]) -> Fits:
        return cls(*map(np.array, zip(*fits, strict=True)))

    def take(self, chosen: Indices) -> Fits:
        return Fits(*(np.take_along_axis(each, chosen[None], axis=0)[0] for each in self))


@dataclass(frozen=True)
class Pools:
    """Groups of consecutive voxels, of these `sizes`. With sizes of 1 each chooses alone.

    `counted` marks the (folds, voxels) that have a say in their pool's choice. By default, all do.
    """

    sizes: Sequence[int]
    n_scans: int
    criterion: Criterion = "r"
    counted: Mask | None = None

    def choose(self, fits: Fits, favour: float = 0) -> Fits:
        return fits.take(self.best(fits.inner, favour))

    def best(self, inner: Array, favour: float = 0) -> Indices:
        """Return the (folds, voxels) choice. A pool's must beat the first fit by `favour`."""
        means, counts = self.means(inner)
        means[0] += self.margin(favour, counts)
        common, own = self.spread(first_best(means)), first_best(inner)
        by_common, by_own = (np.take_along_axis(inner, at[None], axis=0)[0] for at in (common, own))
        return np.where(by_own > by_common + self.margin(CLEARLY), own, common)

    def means(self, inner: Array) -> tuple[Array, Array]:
        """Return (fits, folds, pools), and how many voxels each is over.

        A fit that some scored voxel lacks is NaN in that voxel's pool.
        """
        scored, starts = np.isfinite(inner).any(axis=0), np.cumsum(self.sizes) - self.sizes
        scored = scored if self.counted is None else scored & self.counted
        counts = np.add.reduceat(scored, starts, axis=-1, dtype=np.float64).clip(min=1)
        sums = np.add.reduceat(np.where(scored, inner, 0), starts, axis=-1, dtype=np.float64)
        return sums / counts, counts

    def spread(self, by_pool: AnyArray) -> AnyArray:
        return np.repeat(by_pool, self.sizes, axis=-1)

    def margin(self, size: float, n_voxels: Array | float = 1) -> Array:
        """Return that many spreads of a mean over so many voxels, in the units of the criterion."""
        r = size / np.sqrt(self.n_scans * np.asarray(n_voxels, dtype=np.float64))
        return r if self.criterion == "r" else r**2


def first_best(scores: Array) -> Indices:
    """Return the best along the first axis. The earliest wins a tie."""
    known = np.where(np.isnan(scores), -np.inf, scores)
    return np.asarray((known >= known.max(axis=0) - TIE).argmax(axis=0))
