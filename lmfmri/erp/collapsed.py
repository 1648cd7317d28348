"""The likelihood with every coefficient integrated out, and exact draws of the coefficients.

With coefficients `b ~ N(0, S)` and `y ~ N(W b, sigma^2 I)`, let `A = W'W + sigma^2 S^-1`. Then

    -2 log p(y) = n log(2 pi) + (n - k) log sigma^2 + log|S| + log|A|
                  + (y'y - y'W A^-1 W'y) / sigma^2,
    b | y ~ N(A^-1 W'y, sigma^2 A^-1).

The participants' part of `A` is block-diagonal. The cells' part is too if they have slopes, and is
otherwise diagonal. The larger of the two is eliminated in closed form, which leaves one small
Cholesky factor. With `y` as a last column, that factor also holds the quadratic form.

The gradient is the posterior mean of the uncollapsed model's (Fisher's identity), so it needs only
the coefficients' second moments. Automatic differentiation would take far longer to compile than a
fit takes to sample.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from lmfmri.arrays import Array, Indices
from lmfmri.erp.data import BLOCKS, ErpData
from lmfmri.errors import InputError

MAX_DENSE_COLUMNS = 1000
_MAX_SUMS_BYTES = 2e9
_N = len(BLOCKS)
_FIRST, _JOINT, _SECOND = (slice(n * _N, (n + 1) * _N) for n in range(3))
# `ridge` lists the blocks' intercept, joint and slope entries; then that of a cell without a
# slope; then zero.
_CELL, _ZERO = 3 * _N, 3 * _N + 1
N_SCALES = 3 * _N + 2


class Scales(NamedTuple):
    """What the sampler explores. The first three have one entry for each of the `BLOCKS`.

    `item_sd` is for cells that have no slope.
    """

    intercept_sd: Any
    slope_sd: Any
    correlation: Any
    item_sd: Any
    sigma: Any

    @classmethod
    def of(cls, values: Array) -> Scales:
        """Split (..., N_SCALES)."""
        blocks = values[..., _FIRST], values[..., _JOINT], values[..., _SECOND]
        return cls(*blocks, values[..., -2][()], values[..., -1][()])  # scalars, for one draw


class Sums(NamedTuple):
    """All that the likelihood needs of the rows. "Dense" is the kept columns and then `y`.

    Attributes
    ----------
    gram, fixed, pattern : flat (dense, dense) matrices: the columns' products, the fixed priors'
        precision, and which entry of `ridge` is added where.
    cell_sizes, cell_repeats, cell_products : per distinct size of an eliminated cell, how many
        have it, and the flat sum of outer products of their column sums.
    own, by_intercept, by_slope : per level of the `eliminated` block, the three products of its
        own two columns, and each one's products with the dense columns.
    n_levels : per block.
    totals : the number of rows less that of coefficients, the number of cells, and the constant.
    """

    gram: Array
    fixed: Array
    pattern: Indices
    cell_sizes: Array
    cell_repeats: Array
    cell_products: Array
    own: Array
    by_intercept: Array
    by_slope: Array
    n_levels: Array
    totals: Array
    eliminated: int


def eliminates_participants(data: ErpData, n_cells: int) -> bool:
    return "participant" in data.groupings and 2 * len(data.levels["participant"]) > n_cells


def check_size(data: ErpData) -> None:
    cells, n_columns = data.cells(), max(at.stop for at in data.columns.values())
    n_participants = len(data.levels["participant"])
    n_sizes = 0 if data.has_item_slopes else len(np.unique(cells.sum(axis=0)))
    if eliminates_participants(data, cells.shape[1]):
        n_columns, n_sizes = n_columns - 2 * n_participants + cells.shape[1], 0
    if n_columns > MAX_DENSE_COLUMNS or 8 * n_sizes * n_columns**2 > _MAX_SUMS_BYTES:
        raise InputError(
            f"{n_participants:,} participants crossed with {len(data.levels['item']):,} items "
            f"leave {n_columns:,} coefficients to solve for at once, which is too many. Use the "
            "paper's model, or fewer participants."
        )


def summarise(data: ErpData) -> Sums:
    columns, cells, fixed_sds = data.columns, data.cells(), data.fixed_sds
    whole = sparse.hstack([data.matrix(), cells, data.amplitude[:, None]], format="csr")
    products, size, n_cells = whole.T @ whole, whole.shape[1], cells.shape[1]
    spans = {
        name: np.arange(size)[at].reshape(2, -1) for name, at in columns.items() if name in BLOCKS
    }
    cell_columns, nothing = np.arange(size - 1 - n_cells, size - 1), np.arange(0)
    by_participant = eliminates_participants(data, n_cells)
    if data.has_item_slopes:
        spans["cell"], cell_columns = cell_columns.reshape(2, -1), nothing
    n_levels = [spans[name].shape[1] if name in spans else 0 for name in BLOCKS]
    eliminated = "participant" if by_participant else "cell"
    blocked = spans.pop(eliminated, np.zeros((2, 0), dtype=int))
    merged = nothing if by_participant else cell_columns
    dense = np.setdiff1d(np.arange(size), np.append(blocked, merged))
    cross = products[:, dense].toarray()

    pattern = np.full((len(dense), len(dense)), _ZERO)
    for name, span in spans.items():
        (a, b), n = np.searchsorted(dense, span), BLOCKS.index(name)
        pattern[a, a], pattern[b, b] = n, 2 * _N + n
        pattern[a, b] = pattern[b, a] = _N + n
    kept = np.searchsorted(dense, np.setdiff1d(cell_columns, merged))
    pattern[kept, kept] = _CELL
    fixed = np.diag(np.pad(fixed_sds**-2, (0, len(dense) - len(fixed_sds))))

    diagonal = products.diagonal()
    sizes, repeats = np.unique(diagonal[merged], return_counts=True)
    alike = (cross[merged[diagonal[merged] == each]] for each in sizes)
    n_rows = len(data.amplitude)
    joint = products.diagonal(blocked.shape[1])[blocked[0]]
    constant = n_rows * np.log(2 * np.pi) + 2 * np.log(fixed_sds).sum()
    return Sums(
        cross[dense].ravel(),
        fixed.ravel(),
        pattern.ravel(),
        sizes,
        repeats.astype(np.float64),
        np.array([rows.T @ rows for rows in alike]).reshape(len(sizes), pattern.size),
        np.stack([diagonal[blocked[0]], joint, diagonal[blocked[1]]]),
        cross[blocked[0]],
        cross[blocked[1]],
        np.array(n_levels, dtype=float),
        np.array([n_rows - (size - 1), len(cell_columns), constant]),
        BLOCKS.index(eliminated),
    )


class _Factor(NamedTuple):
    """The Cholesky factor of `A` with `y`: the dense corner, and the eliminated block's rows."""

    ridge: Array  # the distinct entries of sigma^2 S^-1
    root: Array
    first: Array
    joint: Array
    second: Array
    by_intercept: Array
    by_slope: Array
    cell_pivots: Array


def _factor(scales: Scales, sums: Sums) -> _Factor:
    a, b, r = scales.sigma / scales.intercept_sd, scales.sigma / scales.slope_sd, scales.correlation
    ridge, size = np.zeros(_ZERO + 1), sums.by_slope.shape[1]
    ridge[:_CELL] = (np.array([a * a, -r * a * b, b * b]) / (1 - r * r)).ravel()
    ridge[_CELL] = (scales.sigma / scales.item_sd) ** 2
    own = sums.own + ridge[sums.eliminated : _CELL : _N, None]
    first = np.sqrt(own[0])
    joint = own[1] / first
    second = np.sqrt(own[2] - joint * joint)
    by_intercept = sums.by_intercept / first[:, None]
    by_slope = (sums.by_slope - joint[:, None] * by_intercept) / second[:, None]
    pivots = sums.cell_sizes + ridge[_CELL]
    matrix = (sums.gram + scales.sigma**2 * sums.fixed + ridge.take(sums.pattern)).reshape(size, -1)
    if len(pivots):
        matrix -= ((1 / pivots) @ sums.cell_products).reshape(size, -1)
    else:
        matrix -= by_intercept.T @ by_intercept + by_slope.T @ by_slope
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        root *= np.nan
    return _Factor(ridge, root, first, joint, second, by_intercept, by_slope, pivots)


def log_likelihood(scales: Scales, sums: Sums) -> tuple[float, Array]:
    """Return it with its gradient, which is in the order of `Scales.of`."""
    factor, (n_free, n_cells, constant) = _factor(scales, sums), sums.totals
    a, b, r, item_sd, sigma = scales
    diagonal, spare = factor.root.diagonal(), 1 - r * r
    misfit = (diagonal[-1] / sigma) ** 2
    half_log_determinants = (
        sums.n_levels @ np.log(a * b * np.sqrt(spare))
        + n_cells * np.log(item_sd)
        + n_free * np.log(sigma)
        + np.log(diagonal[:-1]).sum()
        + np.log(factor.first * factor.second).sum()
        + sums.cell_repeats @ np.log(factor.cell_pivots) / 2
    )

    moments, fixed = _second_moments(factor, sums, sigma)
    terms = moments * factor.ridge
    aa, ab, bb, n = terms[_FIRST], terms[_JOINT], terms[_SECOND], sums.n_levels
    by_correlation = (r * (n - aa - ab - bb) + moments[_JOINT] * (sigma**2 / 2) / (a * b)) / spare
    by_item_sd = (terms[_CELL] - n_cells) / item_sd
    by_sigma = (misfit - n_free - terms.sum() - sigma**2 * fixed) / sigma
    by_sds = (aa + ab / 2 - n) / a, (bb + ab / 2 - n) / b
    gradient = np.concatenate([*by_sds, by_correlation, (by_item_sd, by_sigma)])
    return float(-half_log_determinants - (constant + misfit) / 2), gradient


def _second_moments(factor: _Factor, sums: Sums, sigma: float) -> tuple[Array, float]:
    """Sum E[b b'] / sigma^2 over the places of each entry of `ridge`, and against `fixed`."""
    inverse, _ = lapack.dtrtri(factor.root, lower=True)
    inverse[-1] *= factor.root[-1, -1] / sigma
    dense = (inverse.T @ inverse).ravel()  # of the vector (-dense coefficients, 1)
    moments: Any = np.bincount(sums.pattern, dense, _ZERO + 1)
    if len(pivots := factor.cell_pivots):
        moments[_CELL] += (sums.cell_products @ dense / pivots + sums.cell_repeats) @ (1 / pivots)
        return moments, sums.fixed @ dense
    own, shared = 1 / factor.second, factor.joint / (factor.first * factor.second)
    whitened = factor.by_slope @ inverse.T
    slopes = whitened * own[:, None]
    intercepts = (
        factor.by_intercept @ inverse.T / factor.first[:, None] - shared[:, None] * whitened
    )
    moments[sums.eliminated : _CELL : _N] += (
        np.vdot(intercepts, intercepts) + shared @ shared + (factor.first**-2).sum(),
        2 * (np.vdot(intercepts, slopes) - shared @ own),
        np.vdot(slopes, slopes) + own @ own,
    )
    return moments, sums.fixed @ dense


def draw_coefficients(
    data: ErpData, sums: Sums, draws: list[Scales], rng: np.random.Generator
) -> Array:
    """Return (draws, columns of the design's matrix), each drawn given its scales."""
    n_columns = max(at.stop for at in data.columns.values())
    coefficients, at = np.empty((len(draws), n_columns)), data.columns["covariates"].stop
    for row, scales in zip(coefficients, draws, strict=True):
        factor = _factor(scales, sums)
        noisy = factor.root[-1, :-1] + scales.sigma * rng.standard_normal(len(factor.root) - 1)
        dense = lapack.dtrtrs(factor.root[:-1, :-1], noisy, lower=True, trans=1)[0]
        if BLOCKS[sums.eliminated] == "cell":  # whose own coefficients are not kept
            row[:] = dense
            continue
        residual = np.append(-dense, 1)
        noise = scales.sigma * rng.standard_normal((2, len(factor.first)))
        slopes = (factor.by_slope @ residual + noise[1]) / factor.second
        intercepts = factor.by_intercept @ residual + noise[0] - factor.joint * slopes
        parts = [dense[:at], intercepts / factor.first, slopes, dense[at:]]
        row[:] = np.concatenate(parts)[:n_columns]
    return coefficients
