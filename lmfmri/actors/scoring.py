"""The actor that scores parts. It maps its own voxels, and can lose its operators without harm."""

from __future__ import annotations  # Ray reads the signatures, before `GainSolver` is imported

import math
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfmri.actors.features import read_design
from lmfmri.actors.problems import Part, Permuted, Problem, Regression, Shifted, bundles
from lmfmri.actors.runtime import use_threads
from lmfmri.data.subjects import Shard, map_subject
from lmfmri.encoding.bands import join_bands, two_band_weights
from lmfmri.encoding.nulls import autocorrelation, block_permuted, shifted
from lmfmri.encoding.spectrum import Array
from lmfmri.store import Store

if TYPE_CHECKING:
    from lmfmri.encoding.gain import GainSolver

_PERMUTED_AT_ONCE = 8192  # voxels


class Scorer:
    def __init__(self, store: Store, regression: Regression, memory_gb: float, threads: int):
        use_threads(threads)
        self._store, self._regression, self._memory_gb = store, regression, memory_gb
        self._solvers: dict[Problem, GainSolver] = {}

    def ready(self) -> None:
        self._store.require_reachable()

    def score(self, problem: Problem, parts: list[Part]) -> None:
        solver = self._solver(problem)
        keys = dict(zip(parts, self._regression.keys(problem, parts), strict=True))
        shards = [part for part in parts if isinstance(part, Shard)]
        for batch in bundles(shards, math.inf) if solver.wants_batches else bundles(shards):
            runs = zip(*(self._responses(problem, shard) for shard in batch), strict=True)
            found = solver.score([np.hstack(run) if run[1:] else run[0] for run in runs])
            arrays = {"r": found.model.fold_r, "baseline": found.baseline, "gain": found.gain}
            arrays |= {"inner": found.model.fold_inner, "end": found.model.fold_end}
            for shard, stop in zip(batch, np.cumsum([s.cost for s in batch]), strict=True):
                own = np.s_[:, stop - shard.cost : stop]
                self._write(keys[shard], {n: a[own] for n, a in arrays.items() if a is not None})
        for part in parts:
            if isinstance(part, Shifted):
                self._write(keys[part], self._shifted(solver, problem, part))
            elif isinstance(part, Permuted):
                self._write(keys[part], self._permuted(solver, problem, part))

    def _shifted(self, solver: GainSolver, problem: Problem, part: Shifted) -> dict[str, Any]:
        """Return each draw's brain score and gain, over the sample."""
        sample, draws = self._store.read_arrays(part.sample), range(part.start, part.stop)
        runs, weights = split_folds(self._regression, problem, sample["bold"]), sample["weights"]

        def mean(fold_r: Array) -> Array:
            by_draw = fold_r.reshape(len(runs), len(draws), -1)
            known = np.einsum("fdv,fv->d", np.isfinite(by_draw), weights)
            total = np.einsum("fdv,fv->d", np.nan_to_num(by_draw), weights)
            return np.asarray(total / np.where(known > 0, known, np.nan))

        found = {"score": mean(solver.plain(shifted(runs, draws)).fold_r)}
        if solver.nuisance is not None:
            gain = solver.score(shifted(runs, draws, solver.nuisance)).gain
            found |= {} if gain is None else {"gain": mean(gain)}
        return found

    def _permuted(self, solver: GainSolver, problem: Problem, part: Permuted) -> dict[str, Any]:
        """Return (draws, voxels) of R."""
        runs, null = self._responses(problem, part.shard), []
        rng = np.random.default_rng(zlib.crc32(part.name.encode()))
        size = max(1, _PERMUTED_AT_ONCE // part.shard.cost)
        for start in range(0, part.n_draws, size):
            copies = [np.tile(run, min(size, part.n_draws - start)) for run in runs]
            null.append(solver.plain(block_permuted(copies, part.block, rng)).r)
        r = np.concatenate(null).reshape(part.n_draws, -1)
        return {"r": r, "autocorrelation": autocorrelation(runs)}

    def _responses(self, problem: Problem, shard: Shard) -> list[Array]:
        series = map_subject(self._store, shard.subject_key)[shard.start : shard.stop]
        return split_folds(self._regression, problem, series)

    def _write(self, key: str, arrays: dict[str, Any]) -> None:
        kinds = {name: np.float16 if name == "end" else np.float32 for name in arrays}
        self._store.write_arrays(key, {name: a.astype(kinds[name]) for name, a in arrays.items()})

    def _solver(self, problem: Problem) -> GainSolver:
        from lmfmri.encoding.gain import GainSolver

        store, regression = self._store, self._regression
        if problem not in self._solvers:
            self._solvers.clear()
            designs, layers = fold_design(store, regression, problem.design, problem.trim)
            if problem.layer is not None:
                designs = [design[:, layers[problem.layer]] for design in designs]
            if problem.partner and problem.ratio:
                bands = designs, fold_design(store, regression, problem.partner, problem.trim)[0]
                designs = join_bands(bands, two_band_weights(*bands, ratio=problem.ratio))
            nuisance = []
            if problem.nuisance:
                folds, groups = fold_design(store, regression, problem.nuisance, problem.trim)
                nuisance = [[fold[:, columns] for fold in folds] for columns in groups]
            self._solvers[problem] = GainSolver(
                designs,
                nuisance,
                regression.alphas,
                regression.criterion,
                widen=regression.widen,
                memory_gb=self._memory_gb,
            )
        return self._solvers[problem]


def fold_design(
    store: Store, regression: Regression, key: str, trim: int
) -> tuple[list[Array], list[slice]]:
    """Return each fold's design, and each layer's columns."""
    runs, layers = read_design(store, key)
    pairs = zip(regression.folds, regression.kept(trim), strict=True)
    return [runs[fold.run][kept] for fold, kept in pairs], layers


def split_folds(regression: Regression, problem: Problem, series: Array) -> list[Array]:
    """Return each fold of (voxels, scans) as (scans, voxels), without the trimmed scans."""
    folds = np.split(series.T, np.cumsum([f.stop - f.start for f in regression.folds])[:-1])
    parts = zip(folds, regression.folds, regression.kept(problem.trim), strict=True)
    return [y[kept.start - fold.start : kept.stop - fold.start] for y, fold, kept in parts]
