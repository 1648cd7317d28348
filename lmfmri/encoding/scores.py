"""What nested ridge returns, and the choice among several fits by their inner folds."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lmfmri.arrays import Array

# Inner scores closer than float32 rounding are a tie.
TIE = 1e-7


@dataclass(frozen=True)
class RidgeScores:
    """Scores per outer fold, each (runs, voxels), and NaN where undefined.

    Attributes
    ----------
    fold_r : correlation between prediction and response in the test run.
    fold_alpha : the alpha that the inner folds chose.
    fold_inner : that alpha's mean score over the inner folds.
    alphas : the grid, rising, before any widening.
    """

    fold_r: Array
    fold_alpha: Array
    fold_inner: Array
    alphas: Array

    @property
    def r(self) -> Array:
        """Each voxel's mean test correlation."""
        return np.asarray(self.fold_r.mean(axis=0))

    @property
    def fold_end(self) -> Array:
        """-1 at or below the grid's smallest alpha, 1 at or above its largest, and otherwise 0."""
        high, low = self.fold_alpha >= self.alphas[-1], self.fold_alpha <= self.alphas[0]
        return np.where(np.isnan(self.fold_alpha), np.nan, np.where(high, 1.0, -1.0 * low))

    @property
    def share_lowest_alpha(self) -> float:
        """The share of scored voxels and folds that chose the smallest alpha."""
        return self._share(-1)

    @property
    def share_highest_alpha(self) -> float:
        """The share of scored voxels and folds that chose the largest alpha."""
        return self._share(1)

    def _share(self, end: int) -> float:
        chosen = self.fold_end[np.isfinite(self.fold_alpha)]
        return float(np.mean(chosen == end)) if chosen.size else float("nan")


def choose(fits: Iterable[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Of tuples of arrays that start with the inner score, keep the best at each place.

    The earliest wins a tie.
    """
    first, *_ = best = next(fits := iter(fits))
    for fit in fits:
        wins = (fit[0] > first + TIE) | np.isnan(first)
        first, *_ = best = tuple(np.where(wins, a, b) for a, b in zip(fit, best, strict=True))
    return best
