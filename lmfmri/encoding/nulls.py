"""Nulls, in which the timing between stimulus and response is spoilt.

For one alpha, ridge predicts each fold from the others as `L y`. The products of predictions and
responses, summed over any number of voxels, are then `trace(L G)`, where `G` is the sum of `y y'`.
Rotating each fold's response only reorders `G`, so a Fourier transform of each pair of folds gives
that sum for all rotations at once. Training and test folds are rotated alike: they train each
other's fits, so their chance scores are correlated, and rotating only one would be too lenient.
"""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
from scipy import fft, linalg

from lmfmri.arrays import Array, Indices
from lmfmri.encoding.spectrum import centre

ALPHAS = np.logspace(-4, 0, 5)  # as shares of the design's largest eigenvalue
_NOTHING_LEFT = 1e-9  # of a design's power, once the nuisance is taken out


def draw_lags(n_scans: Sequence[int], n_draws: int) -> Indices:
    """Return (1 + draws, folds) rotations. The first leaves all in place."""
    drawn = np.random.default_rng(0).integers(n_scans, size=(n_draws, len(n_scans)))
    return np.vstack([np.zeros_like(n_scans), drawn])


def shift_null(
    designs: Sequence[Array], gram: Array, lags: Indices, nuisance: Sequence[Array] | None = None
) -> Array:
    """Return, for each row of `lags`, how well the best alpha predicts the rotated responses.

    `gram` is (scans, scans), the folds end to end. With `nuisance`, only what that leaves of the
    responses is predicted. Each alpha's sums are z-scored over the draws, and then compared.
    """
    x = np.vstack([centre(run) for run in designs])
    power = np.square(x).sum()
    if nuisance is not None:
        x = _without(np.vstack([centre(run) for run in nuisance]), x)
    if np.square(x).sum() <= _NOTHING_LEFT * power:
        return np.zeros(len(lags))
    folds = _fold_slices([len(run) for run in designs])
    rest = np.array(gram, dtype=np.float64)
    # Fold by fold, or the fit of the nuisance would tie the folds' noise together.
    for number, fold in enumerate(folds):
        trend = np.vander(np.linspace(-1, 1, fold.stop - fold.start), 2)
        removed = trend if nuisance is None else np.hstack([trend, nuisance[number]])
        rest[fold] = _without(removed, rest[fold])
        rest[:, fold] = _without(removed, rest[:, fold].T).T
    sums = shifted_products(x, rest, folds, lags)
    spread = sums.std(axis=1, keepdims=True)
    z = (sums - sums.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)
    return np.asarray(z.max(axis=0))


def shifted_products(x: Array, gram: Array, folds: list[slice], lags: Indices) -> Array:
    """Return (alphas, draws) of `trace(L G)`, with each fold's responses moved by its lag."""
    values, axes = np.linalg.eigh(x @ x.T if x.shape[1] > len(x) else x.T @ x)
    values = values.clip(min=0)
    axes = axes * np.sqrt(values) if x.shape[1] > len(x) else x @ axes
    pairs = list(combinations(range(len(folds)), 2))
    spectra = [fft.rfft2(gram[folds[t], folds[u]]) for t, u in pairs]
    sums = np.zeros((len(ALPHAS), len(lags)))
    for total, alpha in zip(sums, values[-1] * ALPHAS, strict=True):
        root = axes / np.sqrt(values + alpha)
        leave = root @ root.T  # H, which becomes L as in `operators.py`
        for fold in folds:
            leave[fold] = np.linalg.solve(
                np.eye(fold.stop - fold.start) - leave[fold, fold], leave[fold]
            )
        for (t, u), spectrum in zip(pairs, spectra, strict=True):
            both = leave[folds[t], folds[u]] + leave[folds[u], folds[t]].T
            total += fft.irfft2(fft.rfft2(both).conj() * spectrum, both.shape)[
                lags[:, t], lags[:, u]
            ]
    return sums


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
