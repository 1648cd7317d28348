"""A design's principal axes, in float64, from whichever Gram matrix is smaller."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lmfmri.arrays import Array
from lmfmri.errors import InputError

FEATURES_AT_ONCE = 4096


@dataclass(frozen=True)
class Spectrum:
    """Centred runs, end to end, each along its own principal axes, strongest first.

    Attributes
    ----------
    bases : per run, those orthonormal (rows, scans) axes. There are no more rows than columns.
    axes, eigenvalues : `Z` and `w`, with `Z Z' = X X'` and `Z' Z = diag(w)`.
    nuisance : (rows, regressors).
    """

    bases: list[Array]
    axes: Array
    eigenvalues: Array
    nuisance: Array


def decompose(designs: list[Array], nuisance: list[Array]) -> Spectrum:
    n_features, n_scans = designs[0].shape[1], sum(map(len, designs))
    spans: Sequence[Array | None] = [None] * len(designs)
    if n_features >= n_scans:
        axes, eigenvalues = _root(kernel_of(designs))
    else:
        spans, reduced = zip(*map(reduce_rows, designs, nuisance), strict=True)
        design = np.vstack([run[:, :n_features] for run in reduced])
        if n_features >= len(design):
            axes, eigenvalues = _root(design @ design.T)
        else:
            eigenvalues, vectors = np.linalg.eigh(design.T @ design)
            axes, eigenvalues = design @ vectors, eigenvalues.clip(min=0)
    bases: list[Array] = []
    start = 0
    for run, span in zip(designs, spans, strict=True):
        own = axes[start : (start := start + len(run if span is None else span))]
        turn = np.linalg.eigh(own @ own.T)[1].T[::-1].copy()
        own[:] = turn @ own
        bases.append(turn if span is None else turn @ span)
    others = np.vstack([basis @ centre(run) for basis, run in zip(bases, nuisance, strict=True)])
    return Spectrum(bases, axes, eigenvalues, others)


def kernel_of(designs: Sequence[Array]) -> Array:
    """Return `X X'` of the centred runs end to end, holding only some features in float64."""
    kernel = np.zeros((sum(map(len, designs)),) * 2)
    for start in range(0, designs[0].shape[1], FEATURES_AT_ONCE):
        part = np.vstack([centre(run[:, start : start + FEATURES_AT_ONCE]) for run in designs])
        kernel += part @ part.T
    return kernel


def centre(run: Array) -> Array:
    centred = run - run[0].astype(np.float64)  # leaves a constant column exactly zero
    centred -= centred.mean(axis=0)
    return np.asarray(centred)


def power(designs: Sequence[Array]) -> float:
    """Return the sum of squares of the centred runs, which is the trace of their kernel."""
    return sum(float(np.square(centre(run)).sum()) for run in designs)


def check_designs(designs: Sequence[ArrayLike], least_runs: int = 3) -> list[Array]:
    runs = [np.asarray(design) for design in designs]
    if len(runs) < least_runs:
        raise InputError(f"Cross-validation needs at least {least_runs} runs; found {len(runs)}.")
    for number, run in enumerate(runs, 1):
        if run.ndim != 2 or len(run) < 2 or not run.size or run.shape[1] != runs[0].shape[1]:
            raise InputError(
                f"The design of run {number} has shape {run.shape}; expected (scans, features) "
                "with at least 2 scans, and the same features in every run."
            )
        if not np.isfinite(run).all():
            raise InputError(f"The design of run {number} holds NaN or infinite values.")
    return runs


def reduce_rows(design: Array, nuisance: Array) -> tuple[Array | None, Array]:
    """Return a run in the basis of its columns, if they are fewer than its scans."""
    centred = centre(np.hstack([design, nuisance]))
    if centred.shape[1] >= len(centred):
        return None, centred
    basis, reduced = np.linalg.qr(centred)
    return basis.T, reduced


def _root(kernel: Array) -> tuple[Array, Array]:
    eigenvalues, vectors = np.linalg.eigh(kernel)
    eigenvalues = eigenvalues.clip(min=0)
    vectors *= np.sqrt(eigenvalues)
    return vectors, eigenvalues
