"""Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017), many points at once."""

import math

import numpy as np
from scipy.special import softmax

from lmfmri.arrays import Array

HIGH_K = 0.7
_DEGREE = 12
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
    quartile = 3 * excess[:, int(n / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + steps / quartile
    shapes = _sum_logs(1 - excess / excess[:, -1:], excess / quartile, -steps) / n
    weights = softmax(n * (np.log(-grid / shapes) - shapes), axis=1)
    b = (grid * weights).sum(axis=1, keepdims=True)
    shape = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    return (n * shape + 5) / (n + 10), -shape / b


def _sum_logs(u: Array, v: Array, points: Array) -> Array:
    """Return (rows, points): each row's sum of `log(u + point * v)`, all terms being positive.

    Factors are multiplied out in groups, as polynomials, which one matrix product then evaluates.
    A group takes one factor from each part of the row, so that none overflows.
    """
    n_rows, padding = len(u), [(0, -u.shape[1] % _DEGREE), (0, 0)]
    u = np.pad(u.T, padding, constant_values=1).reshape(_DEGREE, -1)
    v = np.pad(v.T, padding).reshape(_DEGREE, -1)
    coefficients = np.zeros((_DEGREE + 1, u.shape[1]))
    coefficients[0] = 1
    for n in range(_DEGREE):
        raised = coefficients[: n + 1] * v[n]
        coefficients[: n + 1] *= u[n]
        coefficients[1 : n + 2] += raised
    products = np.vander(points, _DEGREE + 1, increasing=True) @ coefficients
    return np.asarray(np.log(products, out=products).reshape(len(points), -1, n_rows).sum(1).T)
