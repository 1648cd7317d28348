"""The likelihood with every coefficient integrated out, and exact draws of the coefficients.

With coefficients `b ~ N(0, S)` and `y ~ N(W b, sigma^2 I)`, let `A = W'W + sigma^2 S^-1`. Then

    -2 log p(y) = n log(2 pi) + (n - k) log sigma^2 + log|S| + log|A|
                  + (y'y - y'W A^-1 W'y) / sigma^2,
    b | y ~ N(A^-1 W'y, sigma^2 A^-1).

The participants' part of `A` is block-diagonal, and the cells' part is diagonal. The larger of the
two is eliminated in closed form, which leaves one small Cholesky factor. With `y` as a last column,
that factor also holds the quadratic form.

The gradient is the posterior mean of the uncollapsed model's (Fisher's identity), so it needs only
the coefficients' second moments. Automatic differentiation would take far longer to compile than a
fit takes to sample.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from lmfmri.arrays import Array, Indices
from lmfmri.erp.data import GROUPINGS, ErpData
from lmfmri.errors import InputError

MAX_DENSE_COLUMNS = 1000
_MAX_SUMS_BYTES = 2e9
# `ridge` lists the groupings' intercept, joint and slope entries, then the cells', then zero.
_CELL, _ZERO = 9, 10


class Scales(NamedTuple):
    """What the sampler explores. The first three have one entry per grouping."""

    intercept_sd: Any
    slope_sd: Any
    correlation: Any
    item_sd: Any
    sigma: Any

    @classmethod
    def of(cls, values: Array) -> Scales:
        """Split (..., 11)."""
        return cls(
            values[..., :3], values[..., 3:6], values[..., 6:9], values[..., 9], values[..., 10]
        )


class Sums(NamedTuple):
    """All that the likelihood needs of the rows. "Dense" is the kept columns and then `y`.

    Attributes
    ----------
    gram, fixed, pattern : flat (dense, dense) matrices: the columns' products, the fixed priors'
        precision, and which entry of `ridge` is added where.
    cell_sizes, cell_repeats, cell_products : per distinct size of an eliminated cell, how many
        have it, and the flat sum of outer products of their column sums.
    own, by_intercept, by_slope : per eliminated participant, the three products of its own two
        columns, and each one's products with the dense columns.
    n_levels : per grouping.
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


def eliminates_participants(data: ErpData, n_cells: int) -> bool:
    return "participant" in data.groupings and 2 * len(data.levels["participant"]) > n_cells


def check_size(data: ErpData) -> None:
    cells, n_columns = data.cells(), max(at.stop for at in data.columns.values())
    n_participants, n_sizes = len(data.levels["participant"]), len(np.unique(cells.sum(axis=0)))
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
        name: np.arange(size)[at].reshape(2, -1)
        for name, at in columns.items()
        if name in GROUPINGS
    }
    cell_columns, nothing = np.arange(size - 1 - n_cells, size - 1), np.arange(0)
    people, merged = np.zeros((2, 0), dtype=int), cell_columns
    if eliminates_participants(data, n_cells):
        people, merged = spans.pop("participant"), nothing
    dense = np.setdiff1d(np.arange(size), np.append(people, merged))
    cross = products[:, dense].toarray()

    pattern = np.full((len(dense), len(dense)), _ZERO)
    for name, span in spans.items():
        (a, b), n = np.searchsorted(dense, span), GROUPINGS.index(name)
        pattern[a, a], pattern[a, b], pattern[b, a], pattern[b, b] = n, 3 + n, 3 + n, 6 + n
    kept = np.searchsorted(dense, np.setdiff1d(cell_columns, merged))
    pattern[kept, kept] = _CELL
    fixed = np.diag(np.pad(fixed_sds**-2, (0, len(dense) - len(fixed_sds))))

    diagonal = products.diagonal()
    sizes, repeats = np.unique(diagonal[merged], return_counts=True)
    alike = (cross[merged[diagonal[merged] == each]] for each in sizes)
    n_rows = len(data.amplitude)
    joint = products.diagonal(people.shape[1])[people[0]]
    constant = n_rows * np.log(2 * np.pi) + 2 * np.log(fixed_sds).sum()
    return Sums(
        cross[dense].ravel(),
        fixed.ravel(),
        pattern.ravel(),
        sizes,
        repeats.astype(np.float64),
        np.array([rows.T @ rows for rows in alike]).reshape(len(sizes), pattern.size),
        np.stack([diagonal[people[0]], joint, diagonal[people[1]]]),
        cross[people[0]],
        cross[people[1]],
        np.array([len(data.levels[g]) * (g in data.groupings) for g in GROUPINGS], float),
        np.array([n_rows - (size - 1), n_cells, constant]),
    )


class _Factor(NamedTuple):
    """The Cholesky factor of `A` with `y`: the dense corner, and the participants' rows."""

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
    first = np.sqrt(sums.own[0] + ridge[0])
    joint = (sums.own[1] + ridge[3]) / first
    second = np.sqrt(sums.own[2] + ridge[6] - joint * joint)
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
    aa, ab, bb, n = terms[:3], terms[3:6], terms[6:9], sums.n_levels
    gradient = np.empty(11)
    gradient[:3], gradient[3:6] = (aa + ab / 2 - n) / a, (bb + ab / 2 - n) / b
    gradient[6:9] = (r * (n - aa - ab - bb) + moments[3:6] * (sigma**2 / 2) / (a * b)) / spare
    gradient[9] = (terms[_CELL] - n_cells) / item_sd
    gradient[10] = (misfit - n_free - terms.sum() - sigma**2 * fixed) / sigma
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
    moments[0] += np.vdot(intercepts, intercepts) + shared @ shared + (factor.first**-2).sum()
    moments[3] += 2 * (np.vdot(intercepts, slopes) - shared @ own)
    moments[6] += np.vdot(slopes, slopes) + own @ own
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
        residual = np.append(-dense, 1)
        noise = scales.sigma * rng.standard_normal((2, len(factor.first)))
        slopes = (factor.by_slope @ residual + noise[1]) / factor.second
        intercepts = factor.by_intercept @ residual + noise[0] - factor.joint * slopes
        parts = [dense[:at], intercepts / factor.first, slopes, dense[at:]]
        row[:] = np.concatenate(parts)[:n_columns]
    return coefficients
