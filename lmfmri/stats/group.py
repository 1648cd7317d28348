"""Voxelwise tests of a group's maps, and overlaps between maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy import ndimage, special

from lmfmri.arrays import Array, Indices, Mask
from lmfmri.data.space import Space
from lmfmri.settings import Settings
from lmfmri.stats.paired import FOLD_DEPENDENCE

MIN_SUBJECTS = 3
_FLIPS_AT_ONCE = 100
_ALIKE_VOXELS = 51
_STORY_DF = 50  # of a variance from that many voxels, whose noise is partly the same


class Statistics(Settings):
    """How group maps are tested. The paper's way is `PAPER_STATISTICS`."""

    smoothing_mm: NonNegativeFloat = 6.0
    correction: Literal["bonferroni", "fdr", "permutation"] = "bonferroni"
    level: Annotated[float, Field(gt=0, lt=1)] = 0.05
    story_luck: bool = True
    """Whether the test allows for the luck that listeners of one story share."""
    permutations: Annotated[int, Field(ge=100, le=100_000)] = 5000
    contrasts: tuple[tuple[str, str], ...] = ()
    """Pairs of models to compare, beside those of the paper."""

    @property
    def allows_for_story(self) -> bool:
        """Flipping subjects' signs cannot."""
        return self.story_luck and self.correction != "permutation"


@dataclass(frozen=True)
class GroupTest:
    """Per voxel: the mean over subjects, t, and the corrected p. NaN with too few subjects."""

    effect: Array
    t: Array
    p: Array
    level: float

    @property
    def significant(self) -> Mask:
        return self.p <= self.level


def smooth(maps: Array, space: Space, channels: Indices, fwhm_mm: float) -> Array:
    """Smooth volumes with a Gaussian, averaging over the voxels that have a value.

    nilearn counts the others as zero, which shrinks values at the edge but gives the same t.
    """
    if space.affine is None or not fwhm_mm:
        return maps
    sigma = fwhm_mm / np.sqrt(8 * np.log(2)) / np.linalg.norm(space.affine[:3, :3], axis=0)
    smoothed = np.empty_like(maps)
    for row, values in enumerate(maps):
        volume = space.spread(channels, values)
        known = np.isfinite(volume)
        total, weight = (
            ndimage.gaussian_filter(part, sigma).ravel(order="F")[channels]
            for part in (np.where(known, volume, 0), known.astype(np.float32))
        )
        smoothed[row] = total / np.where(np.isfinite(values), weight, np.nan)
    return smoothed


def story_variance(by_fold: Array, ceiling: Array, shares: Array | None = None) -> Array:
    """Return how much each voxel's group mean varies with the story, from its (folds, voxels).

    A few folds say little of one voxel. The luck grows with the response that subjects share, so
    each gets at least the mean of the voxels that are nearest to it in their `ceiling`. `shares`
    are the folds' weights in the group mean, if those are not equal.
    """
    n_folds = len(by_fold) if shares is None else 1 / np.square(shares).sum()
    own = FOLD_DEPENDENCE * by_fold.var(axis=0, ddof=1) / n_folds
    known = np.flatnonzero(np.isfinite(own))
    order = known[np.argsort(np.nan_to_num(ceiling[known]))]
    own[order] = np.maximum(own[order], ndimage.uniform_filter1d(own[order], _ALIKE_VOXELS))
    return np.asarray(own)


def group_test(
    maps: Array, settings: Statistics, *, two_sided: bool, story: Array | None = None
) -> GroupTest:
    """Test each voxel's mean of (subjects, voxels) against zero or, one-sided, for being above it.

    `story` is each voxel's `story_variance`, which is then added to the variance over subjects.
    """
    n = np.isfinite(maps).sum(axis=0)
    tested = n >= MIN_SUBJECTS
    values, n = np.nan_to_num(maps[:, tested].astype(np.float64)), n[tested]
    squares = np.einsum("sv,sv->v", values, values)

    def t_of(sums: Array) -> Array:
        spread = np.sqrt((n * squares - sums**2).clip(min=1e-12 * n * squares) / (n - 1))
        return np.asarray(sums / np.where(spread > 0, spread, np.inf))

    t, df = t_of(sums := values.sum(axis=0)), n - 1.0
    if story is not None:
        by_subject = (squares - sums**2 / n).clip(min=0) / (n * (n - 1))
        total = np.where((total := by_subject + story[tested]) > 0, total, np.inf)
        shares = by_subject / total, story[tested] / total
        t = sums / n / np.sqrt(total)
        df = 1 / (shares[0] ** 2 / df + shares[1] ** 2 / _STORY_DF).clip(
            min=1e-9
        )  # Satterthwaite's
    extreme = np.abs(t) if two_sided else t
    p = special.stdtr(df, -extreme) * (2 if two_sided else 1)
    if settings.correction == "bonferroni":
        p = p * len(p)
    elif settings.correction == "fdr":
        from scipy.stats import false_discovery_control

        p = false_discovery_control(p) if p.size else p
    else:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (settings.permutations, len(maps)))
        peaks = []
        for start in range(0, len(signs), _FLIPS_AT_ONCE):
            null = t_of(signs[start : start + _FLIPS_AT_ONCE] @ values)
            peaks.append((np.abs(null) if two_sided else null).max(axis=1, initial=-np.inf))
        # The margin lets the flip that changes nothing count as a tie, despite rounding.
        below = np.sort(np.concatenate(peaks)).searchsorted(extreme - 1e-9 * np.abs(extreme))
        p = (1 + len(signs) - below) / (1 + len(signs))

    full = np.full((3, maps.shape[1]), np.nan)
    full[:, tested] = values.sum(axis=0) / n, t, p.clip(max=1)
    return GroupTest(full[0], full[1], full[2], settings.level)


def mean_of_known(values: Array, axis: int = 0) -> Array:
    """Like `nanmean`, and quietly NaN where nothing is known."""
    n = np.isfinite(values).sum(axis=axis)
    return np.asarray(np.nansum(values, axis=axis, dtype=np.float64) / np.where(n > 0, n, np.nan))


def top_share(values: Array, share: float) -> Mask:
    """Mark that share of the voxels with a value, rounded up, whose values are highest."""
    known = np.flatnonzero(np.isfinite(values))
    best = known[np.argsort(-values[known], kind="stable")[: int(np.ceil(share * len(known)))]]
    return np.isin(np.arange(len(values)), best)


def overlap(sets: Sequence[Mask]) -> float:
    """Return the size of the sets' intersection, as a share of the smallest set."""
    return float(np.logical_and.reduce(sets).sum() / max(1, min(each.sum() for each in sets)))
