"""Leave-one-out, by row or by whole item, in blocks; and the paired difference of two fits."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lmfmri.arrays import Array
from lmfmri.erp.collapsed import Scales
from lmfmri.erp.data import ErpData, indicator
from lmfmri.erp.psis import leave_one_out

_BLOCK = 128  # rows or items at a time, to stay in cache


@dataclass(frozen=True)
class Loo:
    """`elpd` and `k` are per row or item that was left out; `item_elpd` is always per item."""

    elpd: Array
    k: Array
    item_elpd: Array


def estimate_loo(
    data: ErpData, scales: Scales, coefficients: Array, efficiency: float, threads: int = 1
) -> Loo:
    rows = sparse.hstack([data.matrix(), data.amplitude[:, None]], format="csr")
    # `rows @ weights` is the residuals, scaled so that their squares are their costs.
    weights = np.vstack([-coefficients.T, np.ones(len(coefficients))]) / (scales.sigma * 2**0.5)
    weights, offset = np.ascontiguousarray(weights), np.log(scales.sigma * (2 * math.pi) ** 0.5)

    def row_costs(at: slice) -> Array:
        costs: Array = rows[at] @ weights
        np.add(np.square(costs, out=costs), offset, out=costs)
        return costs

    costs = _item_costs(data, scales, rows, weights, offset) if data.by_item else row_costs
    n_points = len(data.levels["item"]) if data.by_item else len(data.amplitude)
    blocks = [slice(start, min(start + _BLOCK, n_points)) for start in range(0, n_points, _BLOCK)]
    with ThreadPoolExecutor(threads) as pool:
        elpd, k = np.hstack(list(pool.map(lambda at: leave_one_out(costs(at), efficiency), blocks)))
    by_item = elpd if data.by_item else np.bincount(data.codes["item"], elpd)
    return Loo(elpd, k, np.asarray(by_item, dtype=np.float64))


def _item_costs(
    data: ErpData, scales: Scales, rows: sparse.csr_array, weights: Array, offset: Array
) -> Callable[[slice], Array]:
    """An item's density as if it were new: its own intercepts are integrated over their prior."""
    items, cells = data.codes["item"], data.cells().T.tocsr()
    ordered, edges = rows[np.argsort(items, kind="stable")], np.cumsum([0, *np.bincount(items)])
    cell_sums, sizes = cells @ rows, cells.sum(axis=1)
    owners = items[cells.indices[cells.indptr[:-1]]]  # rising, as cells are numbered by item
    ratio = (scales.item_sd / scales.sigma) ** 2

    def costs(at: slice) -> Array:
        total: Array = np.diff(edges)[at, None] * offset
        for cost, start, stop in zip(total, edges[at], edges[1:][at], strict=True):
            for begin in range(start, stop, _BLOCK):
                residuals = ordered[begin : min(begin + _BLOCK, stop)] @ weights
                cost += np.einsum("rd,rd->d", residuals, residuals)
        if len(owners):
            own = slice(*np.searchsorted(owners, [at.start, at.stop]))
            spread = 1 + sizes[own, None] * ratio
            change = np.log(spread) / 2 - (cell_sums[own] @ weights) ** 2 * ratio / spread
            total += indicator(owners[own] - at.start, np.ones(len(change))).T @ change
        return total

    return costs


def total_and_error(item_values: Array) -> tuple[float, float]:
    """Sum elpds, or their paired differences, with a standard error that is clustered by item."""
    return float(item_values.sum()), math.sqrt(len(item_values) * item_values.var(ddof=1))
