"""Nulls, in which the timing between stimulus and response is spoilt.

For one alpha, ridge predicts each fold from the others as `L y`. The products of predictions and
responses, summed over any number of voxels, are then `trace(L G)`, where `G` is the sum of `y y'`.
Rotating each fold's response only reorders `G`, so a Fourier transform of each pair of folds gives
that sum for all rotations at once. Training and test folds are rotated alike: they train each
other's fits, so their chance scores are correlated, and rotating only one would be too lenient.
A held-out test trains nothing, so there it alone is rotated, and only its part of `G` is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, pairwise

import numpy as np
from scipy import fft, linalg

from lmfmri.arrays import Array, Indices
from lmfmri.encoding.spectrum import centre
from lmfmri.encoding.splits import Splits

ALPHAS = np.logspace(-4, 0, 5)  # as shares of the design's largest eigenvalue
_NOTHING_LEFT = 1e-9  # of a design's power, once the nuisance is taken out


def draw_lags(n_scans: Sequence[int], n_draws: int) -> Indices:
    """Return (1 + draws, folds) rotations. The first leaves all in place."""
    drawn = np.random.default_rng(0).integers(n_scans, size=(n_draws, len(n_scans)))
    return np.vstack([np.zeros_like(n_scans), drawn])


def draw_orders(part_sizes: Sequence[Sequence[int]], n_draws: int) -> Indices:
    """Return (1 + draws, rows) orders that permute each fold's parts. The first moves nothing."""
    rng, sizes = np.random.default_rng(0), np.concatenate(part_sizes)
    fold_of = np.repeat(np.arange(len(part_sizes)), list(map(len, part_sizes)))
    places = [np.zeros(len(sizes)), *(fold_of + rng.random(len(sizes)) for _ in range(n_draws))]
    return np.array([np.repeat(each, sizes).argsort(kind="stable") for each in places])


def shift_null(
    designs: Sequence[Array], gram: Array, lags: Indices, nuisance: Sequence[Array] | None = None
) -> Array:
    """Return, for each row of `lags`, how well the best alpha predicts the rotated responses.

    `gram` is (scans, scans), the folds end to end. With `nuisance`, only what that leaves of the
    responses is predicted. Each alpha's sums are z-scored over the draws, and then compared.
    """
    return _null(shifted_products, designs, gram, lags, nuisance)


def null_for(
    splits: Splits,
    designs: Sequence[Array],
    gram: Array,
    n_draws: int,
    nuisance: Sequence[Array] | None = None,
) -> Array:
    """Return that of whichever null suits these folds: sentences are permuted, and others shifted.

    With a held-out test, `gram` has only the test's columns.
    """
    n_rows = list(map(len, designs))
    if not splits.in_time:
        sizes = [[part.stop - part.start for part in fold] for fold in splits.folds]
        return _null(permuted_products, designs, gram, draw_orders(sizes, n_draws), nuisance)
    if splits.holdout:
        lags = draw_lags(n_rows[-splits.holdout.n_test :], n_draws)
        return _null(held_out_products, designs, gram, lags, nuisance)
    return shift_null(designs, gram, draw_lags(n_rows, n_draws), nuisance)


def shifted_products(x: Array, gram: Array, folds: list[slice], lags: Indices) -> Array:
    """Return (alphas, draws) of `trace(L G)`, with each fold's responses moved by its lag."""
    pairs = list(combinations(range(len(folds)), 2))
    spectra = [fft.rfft2(gram[folds[t], folds[u]]) for t, u in pairs]
    sums = np.zeros((len(ALPHAS), len(lags)))
    for total, leave in zip(sums, _predicting_each_fold(x, folds), strict=True):
        for (t, u), spectrum in zip(pairs, spectra, strict=True):
            both = leave[folds[t], folds[u]] + leave[folds[u], folds[t]].T
            by_lags = fft.irfft2(fft.rfft2(both).conj() * spectrum, both.shape)
            total += by_lags[lags[:, t], lags[:, u]]
    return sums


def permuted_products(x: Array, gram: Array, folds: list[slice], orders: Indices) -> Array:
    """Return (alphas, draws) of `trace(L G)`, with the responses in each order."""
    leave = np.array([each.ravel() for each in _predicting_each_fold(x, folds)])
    return np.column_stack([leave @ gram[order][:, order].ravel() for order in orders])


def held_out_products(x: Array, gram: Array, folds: list[slice], lags: Indices) -> Array:
    """Return (alphas, draws) of the test folds' summed products, each moved by its lag."""
    n_train = len(x) - gram.shape[1]
    train, test = x[:n_train], x[n_train:]
    if x.shape[1] > n_train:
        values, vectors = np.linalg.eigh(train @ train.T)
        left, right = test @ train.T @ vectors, vectors.T @ gram[:n_train]
    else:
        values, vectors = np.linalg.eigh(train.T @ train)
        left, right = test @ vectors, vectors.T @ (train.T @ gram[:n_train])
    sums = np.zeros((len(ALPHAS), len(lags)))
    for total, alpha in zip(sums, values[-1] * ALPHAS, strict=True):
        for fold, own_lags in zip(folds[-lags.shape[1] :], lags.T, strict=True):
            own = slice(fold.start - n_train, fold.stop - n_train)
            products = left[own] / (values.clip(min=0) + alpha) @ right[:, own]
            rows = np.arange(len(products))
            total += products[rows, (rows + own_lags[:, None]) % len(rows)].sum(axis=1)
    return sums


def _null(
    products: Callable[[Array, Array, list[slice], Indices], Array],
    designs: Sequence[Array],
    gram: Array,
    draws: Indices,
    nuisance: Sequence[Array] | None,
) -> Array:
    x = np.vstack([centre(run) for run in designs])
    power = np.vdot(x, x)
    if nuisance is not None:
        x = _without(np.vstack([centre(run) for run in nuisance]), x)
    if np.vdot(x, x) <= _NOTHING_LEFT * power:
        return np.zeros(len(draws))
    folds = _fold_slices([len(run) for run in designs])
    rest, first_column = np.array(gram, dtype=np.float64), len(gram) - gram.shape[1]
    # Fold by fold, or the fit of the nuisance would tie the folds' noise together.
    for number, fold in enumerate(folds):
        trend = np.vander(np.linspace(-1, 1, fold.stop - fold.start), 2)
        removed = trend if nuisance is None else np.hstack([trend, nuisance[number]])
        rest[fold] = _without(removed, rest[fold])
        if fold.start >= first_column:
            columns = slice(fold.start - first_column, fold.stop - first_column)
            rest[:, columns] = _without(removed, rest[:, columns].T).T
    sums = products(x, rest, folds, draws)
    spread = sums.std(axis=1, keepdims=True)
    z = (sums - sums.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)
    return np.asarray(z.max(axis=0))


def _predicting_each_fold(x: Array, folds: list[slice]) -> Iterator[Array]:
    """Yield `L` of `operators.py`, for each of the `ALPHAS`."""
    values, axes = np.linalg.eigh(x @ x.T if x.shape[1] > len(x) else x.T @ x)
    values = values.clip(min=0)
    axes = axes * np.sqrt(values) if x.shape[1] > len(x) else x @ axes
    for alpha in values[-1] * ALPHAS:
        root = axes / np.sqrt(values + alpha)
        leave = root @ root.T  # H at first
        for fold in folds:
            own = np.eye(fold.stop - fold.start) - leave[fold, fold]
            leave[fold] = np.linalg.solve(own, leave[fold])
            leave[fold, fold] = 0
        yield leave


def _fold_slices(n_scans: list[int]) -> list[slice]:
    return [slice(*edges) for edges in pairwise(np.cumsum([0, *n_scans]).tolist())]


def _without(regressors: Array, values: Array) -> Array:
    """Return what least squares on the regressors leaves of each column."""
    sizes = np.linalg.norm(regressors, axis=0)
    basis = linalg.orth(regressors / np.where(sizes > 0, sizes, 1), rcond=1e-6)
    return np.asarray(values - basis @ (basis.T @ values))


def block_permuted(responses: Sequence[Array], block: int, rng: np.random.Generator) -> list[Array]:
    """Reorder each run's blocks of that many scans, anew for each voxel."""
    permuted = []
    for run in responses:
        n_scans, n_voxels = run.shape
        n_blocks = -(-n_scans // block)
        order = rng.permuted(np.tile(np.arange(n_blocks), (n_voxels, 1)), axis=1)
        scans = (block * order[..., None] + np.arange(block)).reshape(n_voxels, -1)
        kept = scans[scans < n_scans].reshape(n_voxels, n_scans)
        permuted.append(np.take_along_axis(run.T, kept, axis=1).T)
    return permuted


def autocorrelation(responses: Sequence[Array]) -> Array:
    """Return each voxel's correlation with itself one scan later."""
    runs = [centre(run) for run in responses]
    lagged = np.sum([np.einsum("sv,sv->v", run[1:], run[:-1]) for run in runs], axis=0)
    return np.asarray(lagged / np.sum([np.einsum("sv,sv->v", run, run) for run in runs], axis=0))
