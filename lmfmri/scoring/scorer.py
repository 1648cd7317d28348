"""Scoring batches of voxels, from a stored design and stored subjects to stored results."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.data.subject import Shard, map_subject
from lmfmri.encoding.bands import join_bands, two_band_weights
from lmfmri.encoding.splits import Splits
from lmfmri.scoring.extraction import read_design
from lmfmri.scoring.problems import Batch, Problem, Refit, Regression, bundles
from lmfmri.store import Store

if TYPE_CHECKING:
    from lmfmri.encoding.gain import GainSolver


class Fitter:
    """One problem on one set of folds. Its solver takes seconds to build, and serves any voxels."""

    def __init__(
        self,
        store: Store,
        regression: Regression,
        problem: Problem,
        splits: Splits,
        memory_gb: float,
        device: str,
    ) -> None:
        self.store, self.regression, self.problem, self.splits = store, regression, problem, splits
        designs, layers = self._read_design(problem.design)
        if problem.layer is not None:
            designs = [design[:, layers[problem.layer]] for design in designs]
        if problem.partner and problem.ratio:
            bands = designs, self._read_design(problem.partner)[0]
            weights = two_band_weights(
                *(band[: splits.n_train] for band in bands), ratio=problem.ratio
            )
            designs = join_bands(bands, weights)
        self.designs, self._memory_gb, self._device = designs, memory_gb, device
        self.nuisance: list[list[Array]] = []  # by group of regressors, and by fold
        if problem.nuisance:
            folds, groups = self._read_design(problem.nuisance)
            self.nuisance = [[fold[:, columns] for fold in folds] for columns in groups]

    @cached_property
    def solver(self) -> GainSolver:
        from lmfmri.encoding.gain import GainSolver

        ridge = self.regression
        return GainSolver(
            self.designs,
            self.nuisance,
            ridge.alphas,
            ridge.criterion,
            widen=ridge.widen,
            share_alpha=ridge.share_alpha,
            device=self._device,
            memory_gb=self._memory_gb,
            holdout=self.splits.holdout,
        )

    def responses(self, shard: Shard) -> list[Array]:
        """Return each fold's (rows, voxels)."""
        series = map_subject(self.store, shard.subject_key)[shard.start : shard.stop]
        return self.splits.of_series(series, self.problem.trim)

    def score(self, batches: list[Batch]) -> None:
        """Store each batch's result."""
        keys = dict(zip(batches, self.regression.keys(self.problem, batches), strict=True))
        shards = [batch for batch in batches if isinstance(batch, Shard)]
        all_at_once = shards and self.solver.wants_batches
        for bundle in bundles(shards, math.inf) if all_at_once else bundles(shards):
            runs = zip(*map(self.responses, bundle), strict=True)
            joined = [np.hstack(run) if run[1:] else run[0] for run in runs]
            found = self.solver.score(joined, [shard.cost for shard in bundle])  # each is a pool
            arrays = {"r": found.model.fold_r, "baseline": found.baseline, "gain": found.gain}
            arrays |= {"inner": found.model.fold_inner, "end": found.model.fold_end}
            for shard, stop in zip(bundle, np.cumsum([s.cost for s in bundle]), strict=True):
                own = np.s_[:, stop - shard.cost : stop]
                self._write(keys[shard], {n: a[own] for n, a in arrays.items() if a is not None})
        for batch in batches:
            if isinstance(batch, Refit):
                self._write(keys[batch], batch.score(self))

    def _read_design(self, key: str) -> tuple[list[Array], list[slice]]:
        runs, layers = read_design(self.store, key)
        return self.splits.of_runs(runs, self.problem.trim), layers

    def _write(self, key: str, arrays: Arrays) -> None:
        kinds = {name: np.float16 if name == "end" else np.float32 for name in arrays}
        self.store.write_arrays(key, {name: a.astype(kinds[name]) for name, a in arrays.items()})
