"""Nested leave-one-run-out ridge, with one band or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmfmri.arrays import Array
from lmfmri.compute import resolve_device
from lmfmri.encoding.alphas import BAND_RATIOS, PAPER_ALPHAS, Criterion, check_alphas
from lmfmri.encoding.bands import join_bands, two_band_weights
from lmfmri.encoding.choice import Pools
from lmfmri.encoding.direct import DirectSolver
from lmfmri.encoding.operators import Operators, solver_budget_gb
from lmfmri.encoding.scores import RidgeScores, choose
from lmfmri.encoding.sizing import Shape, prefers_direct
from lmfmri.encoding.solver import Solver
from lmfmri.encoding.spectrum import check_designs
from lmfmri.encoding.splits import Holdout
from lmfmri.encoding.tabulator import Tabulator
from lmfmri.errors import InputError


def nested_ridge(
    designs: Sequence[ArrayLike],
    responses: Sequence[ArrayLike],
    alphas: ArrayLike = PAPER_ALPHAS,
    *,
    criterion: Criterion = "r",
    widen: bool = False,
    device: str = "auto",
    memory_gb: float | None = None,
) -> RidgeScores:
    """Score a ridge model of each voxel on each run, fitted and tuned on the other runs.

    Minimises `|y - X w|^2 + alpha |w|^2`, with `X` and `y` centred per run. For each test run,
    a voxel takes the alpha with the best mean score over the inner leave-one-run-out folds and
    is refitted on all other runs. A voxel that is constant or not finite in any run scores NaN.

    Parameters
    ----------
    designs : one (scans, features) array per run, at least three.
    responses : one (scans, voxels) array per run.
    alphas : positive penalties.
    criterion : the inner score, correlation ("r") or explained variance ("r2").
    widen : let a responsive voxel whose inner folds choose an end of the grid go on past it.
    device : "auto", "cpu" or "cuda".
    memory_gb : the most that the solver holds beyond its inputs and results. By default it is
        sized from the job and the machine.
    """
    runs = check_responses(responses, [len(np.asarray(design)) for design in designs])
    resolve_device(device)
    check_alphas(alphas)
    solver = make_solver(designs, None, alphas, criterion, device, widen=widen, memory_gb=memory_gb)
    if not isinstance(solver, Solver):
        alone = Pools([1] * runs[0].shape[1], sum(map(len, runs)), criterion)
        return solver.score_in_pools(runs, alone)[0]
    scores, uneven = solver.score_and_flag(runs)
    if uneven.any():
        operators = solver.operators
        del solver  # frees its float32 operators
        exact = Solver(operators, alphas, criterion, device, widen=widen, exact=True)
        redone = exact.score([run[:, uneven] for run in runs])
        for name in ("fold_r", "fold_alpha", "fold_inner"):
            getattr(scores, name)[:, uneven] = getattr(redone, name)
    return scores


def make_solver(
    designs: Sequence[ArrayLike],
    nuisance: Sequence[Array] | None,
    alphas: ArrayLike,
    criterion: Criterion = "r",
    device: str = "auto",
    *,
    widen: bool = False,
    memory_gb: float | None = None,
    holdout: Holdout | None = None,
) -> Tabulator:
    """Return whichever solver suits the design."""
    folds, n_nuisance = check_designs(designs), nuisance[0].shape[1] if nuisance else 0
    shape = Shape(list(map(len, folds)), folds[0].shape[1], n_nuisance, holdout)
    budget = solver_budget_gb(shape, memory_gb)
    if prefers_direct(shape):
        return DirectSolver(
            folds, nuisance, alphas, criterion, device, widen=widen, holdout=holdout
        )
    operators = Operators(folds, nuisance, memory_gb=budget)
    return Solver(operators, alphas, criterion, device, widen=widen)


@dataclass(frozen=True)
class BandedScores(RidgeScores):
    """Scores per outer fold, with the mixture of bands that each chose.

    `fold_band` is the chosen row of `weights`, which is (candidates, spaces).
    """

    fold_band: Array
    weights: Array


def banded_ridge(
    spaces: Sequence[Sequence[ArrayLike]],
    responses: Sequence[ArrayLike],
    alphas: ArrayLike = PAPER_ALPHAS,
    weights: ArrayLike | None = None,
    **options: Any,
) -> BandedScores:
    """Nested ridge in which the inner folds choose a penalty for each space of features.

    Parameters
    ----------
    spaces : for each space, one (scans, features) array per run.
    weights : (candidates, spaces). Space `i` has the penalty `alpha / weights[c, i]`, as with
        himalaya's kernel weights. For two spaces the default is each alone, and three mixtures.
    options : those of `nested_ridge`.
    """
    bands = [check_designs(space) for space in spaces]
    if len({tuple(map(len, band)) for band in bands}) != 1:
        raise InputError("Every space of features needs the same runs and scans.")
    if weights is None and len(bands) == 2:
        weights = [(1, 0), (0, 1), *(two_band_weights(*bands, ratio=n) for n in BAND_RATIOS)]
    table = np.asarray(weights, dtype=np.float64)
    if table.shape[1:] != (len(bands),) or not (table >= 0).all() or not table.any(axis=1).all():
        raise InputError(f"weights needs rows of {len(bands)} numbers from 0 up, not all zero.")
    fits = (nested_ridge(join_bands(bands, row), responses, alphas, **options) for row in table)
    inner, r, alpha, band = choose(
        (fit.fold_inner, fit.fold_r, fit.fold_alpha, 0 * fit.fold_r + index)
        for index, fit in enumerate(fits)
    )
    return BandedScores(r, alpha, inner, check_alphas(alphas), band, table)


def check_responses(responses: Sequence[ArrayLike], n_scans: list[int]) -> list[Array]:
    runs = [np.asarray(response) for response in responses]
    if len(runs) != len(n_scans):
        raise InputError(f"There are {len(n_scans)} designs but {len(runs)} responses.")
    for number, (run, expected) in enumerate(zip(runs, n_scans, strict=True), 1):
        if run.ndim != 2 or run.shape != (expected, runs[0].shape[-1]):
            raise InputError(
                f"The response of run {number} has shape {run.shape}; expected {expected} scans, "
                "as in its design, by the same voxels in every run."
            )
    return runs
