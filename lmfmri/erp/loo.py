"""Leave-one-out, by row or by whole item, in blocks; and the paired difference of two fits."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lmfmri.arrays import Array
from lmfmri.erp.collapsed import Scales
from lmfmri.erp.data import BLOCKS, ErpData, indicator
from lmfmri.erp.psis import leave_one_out

_BLOCK = 128  # rows or items at a time, to stay in cache


@dataclass(frozen=True)
class Loo:
    """What leaving out each row, or each item, gives.

    Attributes
    ----------
    elpd, k : per row or item that was left out, with its Pareto k.
    item_elpd : always per item.
    cell_elpd, cell_k : (items, components), and NaN where there is no row.
    """

    elpd: Array
    k: Array
    item_elpd: Array
    cell_elpd: Array
    cell_k: Array


def estimate_loo(
    data: ErpData, scales: Scales, coefficients: Array, efficiency: float, threads: int = 1
) -> Loo:
    rows = sparse.hstack([data.matrix(), data.amplitude[:, None]], format="csr")
    # `rows @ weights` is the residuals, scaled so that their squares are their costs.
    weights = np.vstack([-coefficients.T, np.ones(len(coefficients))]) / (scales.sigma * 2**0.5)
    weights, offset = np.ascontiguousarray(weights), np.log(scales.sigma * (2 * math.pi) ** 0.5)

    def row_costs(at: slice) -> list[Array]:
        costs: Array = rows[at] @ weights
        np.add(np.square(costs, out=costs), offset, out=costs)
        return [costs]

    def leave_out(costs: Callable[[slice], list[Array]], n_points: int, size: int) -> list[Array]:
        """Return (elpd and k, points) for each kind of point that `costs` gives."""

        def block(start: int) -> list[Any]:
            own = costs(slice(start, min(start + size, n_points)))
            return [leave_one_out(each, efficiency) for each in own]

        with ThreadPoolExecutor(threads) as pool:
            blocks = pool.map(block, range(0, n_points, size))
            return [np.hstack(each) for each in zip(*blocks, strict=True)]

    (places, cell), item = data.cell_codes, data.codes["item"]
    shape = len(data.levels["item"]), len(data.levels["component"])
    by_cell = np.full((2, math.prod(shape)), np.nan)
    if data.by_item:
        costs = _item_and_cell_costs(data, scales, rows, weights, offset)
        (elpd, k), by_cell[:, places] = leave_out(costs, shape[0], max(1, _BLOCK // shape[1]))
        by_item = elpd
    else:
        ((elpd, k),) = leave_out(row_costs, len(item), _BLOCK)
        by_item, by_cell[0, places] = np.bincount(item, elpd), np.bincount(cell, elpd)
        np.fmax.at(by_cell[1], places[cell], k)
    return Loo(elpd, k, np.asarray(by_item, dtype=np.float64), *by_cell.reshape(2, *shape))


def _item_and_cell_costs(
    data: ErpData, scales: Scales, rows: sparse.csr_array, weights: Array, offset: Array
) -> Callable[[slice], list[Array]]:
    """Return what gives the costs of some items, and of their cells, as if they were new.

    A cell's own coefficients are integrated over their prior, and an item's cost is its cells' sum.
    """
    (places, cell), x, has_cells = data.cell_codes, data.predictor, data.cells().shape[1] > 0
    ordered, edges = rows[np.argsort(cell, kind="stable")], np.cumsum([0, *np.bincount(cell)])
    owners = places // len(data.levels["component"])  # rising, as cells are numbered by item
    sums, slope_sums = (indicator(cell, v).T.tocsr() @ rows for v in (np.ones(len(x)), x))
    n, sx, sxx = (np.bincount(cell, x**power)[:, None] for power in range(3))
    # The prior covariance of a cell's intercept and slope, over the noise's variance.
    aa, ab, bb = (scales.item_sd / scales.sigma) ** 2, 0, 0
    if data.has_item_slopes:
        a, b, r = (values[:, BLOCKS.index("cell")] for values in scales[:3])
        aa, ab, bb = (product / scales.sigma**2 for product in (a * a, r * a * b, b * b))
    both = aa * bb - ab * ab

    def costs(at: slice) -> list[Array]:
        own = slice(*np.searchsorted(owners, [at.start, at.stop]))
        total: Array = n[own] * offset
        first, last = edges[own.start], edges[own.stop]
        for begin in range(first, last, _BLOCK):
            squares = ordered[begin : min(begin + _BLOCK, last)] @ weights
            cells = np.searchsorted(edges, begin + np.arange(len(squares)), "right") - 1
            summing = np.equal.outer(np.arange(cells[0], cells[-1] + 1), cells).astype(float)
            total[cells[0] - own.start :][: len(summing)] += summing @ np.square(
                squares, out=squares
            )
        if has_cells:  # by Woodbury's identity, for a 2 x 2 block
            s, spread = sums[own] @ weights, 1 + aa * n[own]
            explained = aa * s**2
            if data.has_item_slopes:
                t = slope_sums[own] @ weights
                spread += 2 * ab * sx[own] + bb * sxx[own] + both * (n * sxx - sx**2)[own]
                explained += (
                    both * sxx[own] * s**2
                    + 2 * (ab - both * sx[own]) * s * t
                    + (bb + both * n[own]) * t**2
                )
            total += np.log(spread) / 2 - explained / spread
        return [indicator(owners[own] - at.start, np.ones(len(total))).T @ total, total]

    return costs


def total_and_error(item_values: Array) -> tuple[float, float]:
    """Sum elpds, or their paired differences, with a standard error that is clustered by item."""
    return float(item_values.sum()), math.sqrt(len(item_values) * item_values.var(ddof=1))
