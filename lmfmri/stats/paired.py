"""Means over subjects and folds, with intervals and tests that allow for both.

Listeners share a story's luck, so a t-test over them alone passes too much. Subjects and folds are
taken as crossed random effects instead. With `vs` and `vf` the squared standard errors over each,
and `vi` that of the residual, the mean has the variance `max(vs, vi) + max(vf - vi, 0)`. Where
subjects have different folds, each still counts the same, and those three are weighted to suit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from lmfmri.arrays import Array, Mask

# Each fold is predicted from the others, so by chance two folds fit or miss each other together.
# That can double the variance of their mean, and their spread does not show it.
FOLD_DEPENDENCE = 2.0
# Fewer subjects than this say nothing of other people, so their interval is for themselves.
SAMPLE_FROM = 3


class Spread(NamedTuple):
    """One source of uncertainty in a mean."""

    variance: float
    df: float


class Estimate(NamedTuple):
    """A mean with its 95% interval, and the two-sided p of its being zero."""

    value: float
    low: float
    high: float
    p: float
    standard_error: float

    def around(self, value: float) -> Estimate:
        """Move the interval to a mean that is known more exactly."""
        shift = value - self.value
        return self._replace(value=value, low=self.low + shift, high=self.high + shift)


def estimate(by_fold: ArrayLike, others: Sequence[Spread] = ()) -> Estimate:
    """Estimate the mean of subjects' means, from (subjects, folds) with NaN for what is missing.

    One or two subjects give an interval for themselves, and (subjects,) one for this story alone.
    `others` are further sources of uncertainty, such as seeds.
    """
    values = np.asarray(by_fold, dtype=np.float64)
    values = values.reshape(len(values), -1)
    known = np.isfinite(values)
    values = values[np.ix_(known.any(axis=1), known.any(axis=0))]
    mean = float(np.nanmean(values, axis=1).mean()) if values.size else math.nan
    if values.size < 2:
        return Estimate(mean, *[math.nan] * 4)
    spreads = [_crossed(values), *others]
    if not (variance := sum(each.variance for each in spreads)):
        return Estimate(mean, mean, mean, float(mean == 0), 0.0)
    df = variance**2 / sum(each.variance**2 / each.df for each in spreads)  # Satterthwaite's
    error = math.sqrt(variance)
    half, p = float(special.stdtrit(df, 0.975)) * error, 2 * special.stdtr(df, -abs(mean) / error)
    return Estimate(mean, mean - half, mean + half, float(p), error)


def holm(p: Array, n_tests: int) -> Array:
    """Correct p-values for being the smallest of that many tests, by Holm's method."""
    order, corrected = np.argsort(p), np.empty_like(p)  # NaN comes last, and stays
    corrected[order] = np.maximum.accumulate(p[order] * (n_tests - np.arange(len(p))))
    return corrected.clip(max=1)


def _crossed(values: Array) -> Spread:
    n_subjects, n_folds = values.shape
    by_subject, known = np.nanmean(values, axis=1), np.isfinite(values)
    if n_folds == 1:
        return Spread(float(by_subject.var(ddof=1)) / n_subjects, n_subjects - 1)
    weights = known / known.sum(axis=1, keepdims=True) / n_subjects
    by_fold = np.nansum(weights * (values - by_subject.mean()), axis=0)
    vf = float(by_fold @ by_fold) * n_folds / (n_folds - 1)
    if n_subjects < SAMPLE_FROM:  # so no spread over subjects shows what the folds' hides
        return Spread(FOLD_DEPENDENCE * vf, n_folds - 1)
    residual, df = _residual(np.nan_to_num(values - by_subject[:, None]), known)
    vi = float(np.square(weights * residual).sum() * known.sum() / df) if df else 0.0
    vs = float(by_subject.var(ddof=1)) / n_subjects
    return Spread(max(vs, vi) + max(vf - vi, 0), min(n_subjects, n_folds) - 1)


def _residual(centred: Array, known: Mask) -> tuple[Array, int]:
    """Take the folds' effects out of each subject's centred scores. Also return the df left."""
    shares = known / known.sum(axis=1, keepdims=True)
    normal = np.diag(known.sum(axis=0)) - known.T @ shares
    effects, _, rank, _ = np.linalg.lstsq(normal, centred.sum(axis=0), rcond=1e-10)
    fitted = known * (effects - (shares @ effects)[:, None])
    return centred - fitted, int(known.sum() - len(known) - rank)
