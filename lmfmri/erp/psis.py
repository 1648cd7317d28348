"""Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017), many points at once."""

import math

import numpy as np
from scipy.special import softmax

from lmfmri.erp.design import Array

HIGH_K = 0.7
_LOG_TINY = math.log(np.finfo(np.float64).tiny)


def leave_one_out(costs: Array, efficiency: float) -> tuple[Array, Array]:
    """Return each point's elpd and Pareto k, overwriting its (points, draws) negative log-density.

    A draw's raw weight is `exp(cost)`, so weight times density is 1 wherever it is not smoothed.
    """
    n_draws = costs.shape[1]
    n_tail = math.ceil(min(n_draws / 5, 3 * math.sqrt(n_draws / efficiency)))
    costs.partition(n_draws - n_tail - 1, axis=1)
    tail = np.sort(costs[:, -n_tail:], axis=1)
    peak = tail[:, -1:].copy()
    body = costs[:, :-n_tail]
    np.exp(np.subtract(body, peak, out=body), out=body)
    cutoff, raw = body[:, -1:], np.exp((tail - peak).clip(min=_LOG_TINY))

    with np.errstate(all="ignore"):
        k, scale = _fit_pareto(raw - cutoff)
        quantiles = -np.log1p(-(np.arange(n_tail) + 0.5) / n_tail)
        smoothed = (cutoff + scale * np.expm1(k * quantiles) / k).clip(max=1)
    fitted = np.isfinite(smoothed).all(axis=1, keepdims=True)
    smoothed = np.where(fitted, smoothed, raw)
    density = (n_draws - n_tail + (smoothed / raw).sum(axis=1)) / (body.sum(1) + smoothed.sum(1))
    return np.log(density) - peak[:, 0], np.where(fitted, k, np.inf)[:, 0]


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Zhang and Stephens's (2009) estimate from rising rows, with the shape shrunk towards 0.5."""
    n = excess.shape[1]
    n_grid = 30 + int(math.sqrt(n))
    steps = 1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))
    grid = 1 / excess[:, -1:] + steps / (3 * excess[:, int(n / 4 + 0.5) - 1, None])
    # Products of eight factors save most logarithms. Each takes one from every part of the tail.
    padded = np.pad(excess.T, [(0, -n % 8), (0, 0)]).reshape(8, -1, len(excess))
    sums = [np.log((1 - b * padded).prod(axis=0)).sum(axis=0) for b in grid.T.copy()]
    shapes = np.column_stack(sums) / n
    weights = softmax(n * (np.log(-grid / shapes) - shapes), axis=1)
    b = (grid * weights).sum(axis=1, keepdims=True)
    shape = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    return (n * shape + 5) / (n + 10), -shape / b
