"""A shared response model that sees each subject only through a scans-by-scans Gram matrix.

The deterministic model of Chen et al. (2015) minimises `sum_s |Y_s - S W_s'|^2` over a shared
response `S` (scans, k) and orthonormal maps `W_s` (voxels, k). Given `S`,

    W_s = Y_s' S B_s,    Y_s W_s = G_s S B_s,    B_s = (S' G_s S)^-1/2,    G_s = Y_s Y_s',

so fitting needs no voxels. Many fits, each with some runs held out, share every product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from lmfmri.arrays import AnyArray, Array

DEFAULT_COMPONENTS = 20
_START_ITERATIONS, _ITERATIONS = 20, 10
_VOXEL_BLOCK = 2048


@dataclass(frozen=True)
class SharedResponse:
    """The fits of `held_out_runs`, side by side as (scans, fits, k).

    `response` is zero in the runs that a fit holds out. `total` is the sum over subjects of
    `Y_s W_s`, in every scan.
    """

    response: Array
    total: Array


def held_out_runs(n_runs: int) -> list[tuple[int, ...]]:
    """Each run alone, for the ceiling; then each pair, to choose voxels without a test run."""
    return [(run,) for run in range(n_runs)] + list(combinations(range(n_runs), 2))


def gram_matrix(series: Array) -> Array:
    """Return (scans, scans) for one subject's (voxels, scans)."""
    return series.T @ series


def fit_shared_response(
    grams: Sequence[Array], n_scans: Sequence[int], n_components: int
) -> SharedResponse:
    """Fit once for each entry of `held_out_runs`. Held-out scans shape nothing in their fit."""
    fits, run_of = held_out_runs(len(n_scans)), np.repeat(np.arange(len(n_scans)), n_scans)
    training = np.column_stack([~np.isin(run_of, held) for held in fits])[..., None]
    start = np.random.default_rng(0).standard_normal((len(run_of), 1, n_components), np.float32)

    # Start from the principal components of all subjects together.
    pooled, response = np.zeros_like(grams[0]), start * training
    for gram in grams:
        pooled += gram
    for _ in range(_START_ITERATIONS):
        response = _times(pooled, response) * training
        response = np.linalg.qr(response.swapaxes(0, 1)).Q.swapaxes(0, 1) * training

    for iteration in range(_ITERATIONS + 1):
        total = np.zeros(response.shape, dtype=np.float32)
        for gram in grams:
            total += _project(gram, response)[0]
        if iteration < _ITERATIONS:
            response = total * training / np.float32(len(grams))
    return SharedResponse(response, total)


def predict_subject(
    series: Array, gram: Array, shared: SharedResponse, n_scans: Sequence[int]
) -> Array:
    """Correlate a subject's (voxels, scans) with its prediction from the other subjects.

    Returns (runs, runs, voxels). Entry [t, v] is for run v, from the fit that holds out t and v.
    """
    own, whitening = _project(gram, shared.response)
    others = shared.total - own
    weights = _each(shared.response, whitening)  # maps are `series @ weights`
    fits, runs = held_out_runs(len(n_scans)), _slices(n_scans)
    r = np.empty((len(runs), len(runs), len(series)), dtype=np.float32)
    for start in range(0, len(series), _VOXEL_BLOCK):
        block = series[start : start + _VOXEL_BLOCK]
        maps = _times(block, weights)
        for v, scans in enumerate(runs):
            # The prediction, maps @ course', is never formed.
            chosen = [fits.index(tuple(sorted({t, v}))) for t in range(len(runs))]
            course = others[scans][:, chosen]
            course = course - course.mean(axis=0)
            y, w = block[:, scans] - block[:, scans].mean(axis=1, keepdims=True), maps[:, chosen]
            fit = np.einsum("vfk,vfk->fv", _times(y, course), w)
            power = np.einsum("vfk,vfk->fv", _each(w, _inner(course, course)), w)
            scale = np.sqrt(power.clip(min=0)) * np.linalg.norm(y, axis=1)
            r[:, v, start : start + _VOXEL_BLOCK] = fit / np.where(scale > 0, scale, np.nan)
    return r


def correlate_runs(a: Array, b: Array, n_scans: Sequence[int]) -> Array:
    """Return the (runs, voxels) correlations of two (voxels, scans) arrays."""
    rows = []
    for scans in _slices(n_scans):
        x, y = (z[:, scans] - z[:, scans].mean(axis=1, keepdims=True) for z in (a, b))
        scale = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
        rows.append(np.einsum("vs,vs->v", x, y) / np.where(scale > 0, scale, np.nan))
    return np.array(rows, dtype=np.float32)


def _project(gram: Array, response: Array) -> tuple[Array, Array]:
    """Return `Y W` as (scans, fits, k), and `B` as (fits, k, k)."""
    product = _times(gram, response)
    values, vectors = np.linalg.eigh(
        _inner(response.astype(np.float64), product.astype(np.float64))
    )
    # A subject with fewer voxels than components has no use for the rest.
    scale = np.where(values > 1e-7 * values[:, -1:], values, np.inf) ** -0.5
    whitening = ((vectors * scale[:, None]) @ vectors.mT).astype(np.float32)
    return _each(product, whitening), whitening


def _times(matrix: Array, stack: Array) -> Array:
    return (matrix @ stack.reshape(len(stack), -1)).reshape(len(matrix), *stack.shape[1:])


def _each(stack: Array, matrices: Array) -> Array:
    """Multiply each fit of (rows, fits, k) by its own (k, k) matrix."""
    return (stack.swapaxes(0, 1) @ matrices).swapaxes(0, 1)


def _inner(a: AnyArray, b: AnyArray) -> AnyArray:
    return np.asarray(a.transpose(1, 2, 0) @ b.swapaxes(0, 1))


def _slices(n_scans: Sequence[int]) -> list[slice]:
    return [slice(a, b) for a, b in pairwise(np.cumsum([0, *n_scans]))]
