"""A model's score, and what it adds to nuisance regressors, from one pass over the voxels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lmfmri.arrays import Array, Mask
from lmfmri.encoding.alphas import Criterion
from lmfmri.encoding.choice import CLEARLY, SLIGHTLY, Fits, Pools
from lmfmri.encoding.ridge import make_solver
from lmfmri.encoding.scores import RidgeScores
from lmfmri.encoding.spectrum import centre
from lmfmri.encoding.splits import Holdout, count_training_folds

# For regressors of unit variance, per scan: from nearly least squares to nearly no interplay.
_NUISANCE_ALPHAS = np.logspace(-2, 1, 4)


@dataclass(frozen=True)
class Controlled:
    """A model's scores and, if there are nuisance regressors, two more (runs, voxels) arrays.

    `baseline` is the test R of the nuisance alone, and `gain` is the joint fit's less that.
    """

    model: RidgeScores
    baseline: Array | None = None
    gain: Array | None = None


class GainSolver:
    """Scores a model, the nuisance alone, and the best of those two and their mixtures.

    `nuisance` has no group of regressors or several, each with one array per run. The first group
    alone is the baseline unless the rest clearly add to it, so idle ones cannot make that weak.
    Those choices are shared within pools of voxels, and with `share_alpha` so is the model's alpha.
    """

    def __init__(
        self,
        designs: Sequence[Array],
        nuisance: Sequence[Sequence[Array]],
        alphas: ArrayLike,
        criterion: Criterion = "r",
        *,
        widen: bool = False,
        share_alpha: bool = True,
        device: str = "auto",
        memory_gb: float | None = None,
        holdout: Holdout | None = None,
    ) -> None:
        self._criterion, self._share_alpha = criterion, share_alpha
        training = slice(count_training_folds(len(designs), holdout))
        self._n_scans = sum(map(len, designs[training]))
        groups = [_standardise(group, training) for group in nuisance]
        self.nuisance = [np.hstack(run) for run in zip(*groups, strict=True)] or None
        solver = partial(
            make_solver, criterion=criterion, device=device, memory_gb=memory_gb, holdout=holdout
        )
        self._model = solver(designs, self.nuisance, alphas, widen=widen)
        self.wants_batches, self._baseline = self._model.wants_batches, None
        if self.nuisance is not None:
            self._baseline = solver(groups[0], self.nuisance, self._n_scans * _NUISANCE_ALPHAS)

    def score(
        self,
        responses: Sequence[Array],
        sizes: Sequence[int] | None = None,
        counted: Mask | None = None,
    ) -> Controlled:
        """Score one (scans, voxels) array per run.

        `sizes` and `counted` are those of `Pools`. By default all voxels are one pool.
        """
        pools = replace(self._pools(responses, sizes), counted=counted)
        model, table = self._score_model(responses, pools, joint=True)
        if self._baseline is None:
            return Controlled(model)
        own = self._baseline.tabulate(responses, self._baseline.alphas[::-1].tolist())
        baseline = pools.choose(_flatten(own, np.s_[:]), favour=CLEARLY)
        alone, mixed = (pools.choose(_flatten(table, fits)) for fits in (np.s_[:1], np.s_[1:]))
        with_model = pools.choose(Fits.stack([alone, mixed]), favour=SLIGHTLY)
        # The model's inner score is the best of more fits, so luck flatters it more.
        joint = pools.choose(Fits.stack([baseline, with_model]), favour=SLIGHTLY)
        return Controlled(model, baseline.test, joint.test - baseline.test)

    def null_scorer(self, real: Sequence[Array]) -> Callable[[Sequence[Array]], Array]:
        """Return what gives the R of spoilt copies of one pool's `real` responses.

        A voxel hardly moves a shared alpha, so the copies keep the one that the real pool chose.
        """
        if not self._share_alpha:
            return lambda copies: self._score_model(copies, self._pools(copies), joint=False)[0].r
        model, _ = self._score_model(real, self._pools(real), joint=False)
        usual = np.quantile(np.nan_to_num(model.fold_alpha, nan=1), 0.5, axis=1, method="lower")
        alphas, of_fold = np.unique(usual, return_inverse=True)

        def score(copies: Sequence[Array]) -> Array:
            test = self._model.tabulate(copies, alphas.tolist(), joint=False).test
            return np.asarray(test[of_fold, 0, np.arange(len(usual))].mean(axis=0))

        return score

    def _pools(self, responses: Sequence[Array], sizes: Sequence[int] | None = None) -> Pools:
        return Pools(sizes or [responses[0].shape[1]], self._n_scans, self._criterion)

    def _score_model(
        self, responses: Sequence[Array], pools: Pools, *, joint: bool
    ) -> tuple[RidgeScores, Fits]:
        if not self._share_alpha:
            pools = replace(pools, sizes=[1] * sum(pools.sizes), counted=None)
        return self._model.score_in_pools(responses, pools, joint=joint)


def _flatten(table: Fits, fits: slice) -> Fits:
    """Make each alpha of these fits a candidate of its own."""
    return Fits(*(each[:, fits].reshape(-1, *each.shape[2:]) for each in table))


def _standardise(runs: Sequence[Array], training: slice) -> list[Array]:
    """Centre each run, and give each column unit variance over the training runs."""
    centred = [centre(run) for run in runs]
    spread = np.vstack(centred[training]).std(axis=0)
    return [run / np.where(spread > 0, spread, 1) for run in centred]
