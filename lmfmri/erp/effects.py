"""What is reported of a posterior: total slopes, shrinkage and predictive checks."""

from typing import Any

import numpy as np

from lmfmri.arrays import Array
from lmfmri.erp.collapsed import Scales
from lmfmri.erp.data import BLOCKS, GROUPINGS, ErpData
from lmfmri.erp.sampling import Posterior, draw_prior_scales, in_own_unit

_N_REPLICATES = 50
_SHARES = np.linspace(0.005, 0.995, 100)


def slopes(data: ErpData, coefficients: Array) -> dict[str, Array]:
    """Return (draws, levels) arrays per grouping: `NAME_offset` as in the paper, and `NAME_slope`.

    A level's total slope adds the global slope and the mean offset of the word classes and of the
    components, where the level is not one of those. Participants' offsets have a mean of zero.
    """
    offsets: dict[str, Array] = {name: np.zeros((len(coefficients), 1)) for name in GROUPINGS}
    offsets |= {g: np.hsplit(coefficients[:, data.columns[g]], 2)[1] for g in data.groupings}
    found = {}
    for name, own in offsets.items():
        others = [offsets[g].mean(axis=1, keepdims=True) for g in GROUPINGS[1:] if g != name]
        found[f"{name}_offset"] = own
        found[f"{name}_slope"] = coefficients[:, data.columns["slope"]] + own + sum(others)
    return found


def unpooled_slopes(data: ErpData, coefficients: Array, pooled: Array) -> Array:
    """Fit each participant's own line by least squares, the other terms being held fixed."""
    who = data.codes["participant"]
    residual = data.amplitude - data.matrix() @ coefficients.mean(axis=0)
    centred = data.predictor - (np.bincount(who, data.predictor) / np.bincount(who))[who]
    squares = np.bincount(who, centred**2)
    extra = np.bincount(who, centred * residual) / np.where(squares > 1e-9, squares, np.nan)
    return np.asarray(pooled.mean(axis=0) + extra)


def predictive_checks(data: ErpData, posterior: Posterior) -> dict[str, Any]:
    """Summarise the amplitudes, and replicates of them with new item intercepts and noise."""
    rng, matrix, cells = np.random.default_rng(3), data.matrix(), data.cells()
    component = data.codes["component"]

    def replicate(scales: Scales, coefficients: Array) -> Array:
        mean = matrix @ coefficients + cells @ draw_cells(data, scales, rng)
        return np.asarray(mean + scales.sigma * rng.standard_normal(len(mean)))

    def describe(amplitude: Array) -> tuple[Array, Array]:
        mean, square = (
            np.bincount(component, amplitude**n) / np.bincount(component) for n in (1, 2)
        )
        ranks = (_SHARES * len(amplitude)).astype(int)
        return np.sort(amplitude)[ranks], np.sqrt((square - mean**2).clip(min=0))

    chosen = rng.choice(len(posterior.coefficients), _N_REPLICATES)
    draws = {
        "posterior": [
            (Scales(*(values[n] for values in posterior.scales)), posterior.coefficients[n])
            for n in chosen
        ],
        "prior": [in_own_unit(data, *draw_prior(data.standardised(), rng)) for _ in chosen],
    }
    checks: dict[str, Any] = {"shares": _SHARES}
    checks["observed_quantiles"], checks["observed_sd"] = describe(data.amplitude)
    for name, each in draws.items():
        quantiles, sds = zip(*(describe(replicate(*draw)) for draw in each), strict=True)
        checks |= {f"{name}_quantiles": np.array(quantiles), f"{name}_sd": np.array(sds)}
    return checks


def draw_prior(data: ErpData, rng: np.random.Generator) -> tuple[Scales, Array]:
    scales, parts = draw_prior_scales(rng), [rng.normal(0, data.fixed_sds)]
    parts += [_draw_block(scales, name, len(data.levels[name]), rng) for name in data.groupings]
    return scales, np.concatenate(parts)


def draw_cells(data: ErpData, scales: Scales, rng: np.random.Generator) -> Array:
    """Return new coefficients for the columns of `data.cells()`."""
    n_cells = len(data.cell_codes[0])
    if data.has_item_slopes:
        return _draw_block(scales, "cell", n_cells, rng)
    return rng.normal(
        0, scales.item_sd, n_cells if data.by_item and n_cells < len(data.amplitude) else 0
    )


def _draw_block(scales: Scales, name: str, n_levels: int, rng: np.random.Generator) -> Array:
    a, b, r = (values[BLOCKS.index(name)] for values in scales[:3])
    first, second = rng.standard_normal((2, n_levels))
    return np.concatenate([a * first, b * (r * first + np.sqrt(1 - r**2) * second)])
