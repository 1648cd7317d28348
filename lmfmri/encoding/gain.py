"""A model's score, and what it adds to nuisance regressors, from one pass over the voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lmfmri.arrays import Array
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.operators import DEFAULT_MEMORY_GB, Operators
from lmfmri.encoding.scores import RidgeScores, choose
from lmfmri.encoding.solver import Solver
from lmfmri.encoding.spectrum import centre

# For regressors of unit variance, per scan: from nearly least squares to nearly no interplay.
_NUISANCE_ALPHAS = np.logspace(-2, 1, 4)


@dataclass(frozen=True)
class Controlled:
    """`baseline` is the (runs, voxels) test R of the nuisance alone, and `gain` the joint fit's
    less that. Both are None without nuisance regressors."""

    model: RidgeScores
    baseline: Array | None = None
    gain: Array | None = None


class GainSolver:
    """The inner folds choose among the nuisance alone, the model alone and their mixtures.

    `nuisance` has no group of regressors or several, each with one array per run. The first group
    also has a band of its own in the baseline, so that idle regressors cannot make that weak.
    """

    def __init__(
        self,
        designs: Sequence[Array],
        nuisance: Sequence[Sequence[Array]],
        alphas: ArrayLike,
        criterion: Criterion = "r",
        *,
        widen: bool = False,
        memory_gb: float = DEFAULT_MEMORY_GB,
    ) -> None:
        groups = [_standardise(group) for group in nuisance]
        self.nuisance = [np.hstack(run) for run in zip(*groups, strict=True)] or None
        operators = Operators(designs, self.nuisance, memory_gb=memory_gb)
        self._model, self._baseline = Solver(operators, alphas, criterion, widen=widen), None
        self.wants_batches = self._model.wants_batches
        if self.nuisance is not None:
            penalties = sum(operators.n_scans) * _NUISANCE_ALPHAS
            alone = Operators(groups[0], self.nuisance, memory_gb=memory_gb)
            self._baseline = Solver(alone, penalties, criterion)

    def plain(self, responses: Sequence[Array]) -> RidgeScores:
        """Score the model alone."""
        return self._model.score(responses, joint=False)[0]

    def score(self, responses: Sequence[Array]) -> Controlled:
        model, *joint = self._model.score(responses)
        if self._baseline is None:
            return Controlled(model)
        _, baseline = self._baseline.score(responses)
        _, best = choose((fit.fold_inner, fit.fold_r) for fit in (baseline, *joint))
        return Controlled(model, baseline.fold_r, best - baseline.fold_r)


def _standardise(runs: Sequence[Array]) -> list[Array]:
    """Centre each run, and give each column unit variance over all runs."""
    centred = [centre(run) for run in runs]
    spread = np.vstack(centred).std(axis=0)
    return [run / np.where(spread > 0, spread, 1) for run in centred]
