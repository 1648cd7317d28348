"""Scoring batches of voxels, from a stored design and stored subjects to stored results."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from lmfmri.arrays import Array, Arrays, Mask
from lmfmri.data.subject import Shard, map_subject
from lmfmri.encoding.bands import join_bands, two_band_weights
from lmfmri.encoding.splits import Splits
from lmfmri.scoring.extraction import read_design
from lmfmri.scoring.problems import Batch, Problem, Refit, Regression, bundles
from lmfmri.scoring.thinning import counted_in
from lmfmri.store import Store

if TYPE_CHECKING:
    from lmfmri.encoding.gain import Controlled, GainSolver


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
        series = map_subject(self.store, shard.subject_key)[shard.start : shard.stop][shard.scored]
        return self.splits.of_series(series, self.problem.trim)

    def score(self, batches: list[Batch]) -> None:
        """Store each batch's result."""
        keys = dict(zip(batches, self.regression.keys(self.problem, batches), strict=True))
        shards = [batch for batch in batches if isinstance(batch, Shard)]
        wants_batches = shards and self.solver.wants_batches
        groups = list(bundles(shards, self._batch_voxels) if wants_batches else bundles(shards))
        # The next bundle is read, and the last one's results written, while this one is scored.
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            reading, written = deque(reader.submit(self._read, b) for b in groups[:1]), []
            for number, bundle in enumerate(groups, 1):
                responses = reading.popleft().result()
                reading.extend(reader.submit(self._read, b) for b in groups[number : number + 1])
                sizes = [shard.cost for shard in bundle]  # each is a pool
                found = self.solver.score(responses, sizes, _counted(bundle))
                written.append(writer.submit(self._write_shards, bundle, keys, found))
        for each in written:
            each.result()
        for batch in batches:
            if isinstance(batch, Refit):
                self._write(keys[batch], batch.score(self))

    @property
    def _batch_voxels(self) -> int:
        """Count those of a large bundle. Two are in hand at once, in half of the budget."""
        return int(1e9 * self._memory_gb / (16 * sum(self.splits.stored_sizes())))

    def _read(self, bundle: list[Shard]) -> list[Array]:
        subjects = {shard.subject_key for shard in bundle}
        self.store.place.map(partial(map_subject, self.store), subjects)  # fetches each once
        runs = zip(*map(self.responses, bundle), strict=True)
        return [np.hstack(run) if run[1:] else run[0] for run in runs]

    def _write_shards(self, bundle: list[Shard], keys: dict[Batch, str], found: Controlled) -> None:
        arrays = {"r": found.model.fold_r, "baseline": found.baseline, "gain": found.gain}
        arrays |= {"inner": found.model.fold_inner, "end": found.model.fold_end}
        present = {name: values for name, values in arrays.items() if values is not None}
        stops = dict(zip(bundle, np.cumsum([shard.cost for shard in bundle]), strict=True))

        def write(shard: Shard) -> None:
            own = np.s_[:, stops[shard] - shard.cost : stops[shard]]
            whole = {n: np.full((len(a), shard.width), np.nan) for n, a in present.items()}
            for name, values in whole.items():
                values[:, shard.scored] = present[name][own]
            self._write(keys[shard], whole)

        self.store.place.map(write, bundle)

    def _read_design(self, key: str) -> tuple[list[Array], list[slice]]:
        runs, layers = read_design(self.store, key)
        return self.splits.of_runs(runs, self.problem.trim), layers

    def _write(self, key: str, arrays: Arrays) -> None:
        kinds = {name: np.float16 if name == "end" else np.float32 for name in arrays}
        self.store.write_arrays(key, {name: a.astype(kinds[name]) for name, a in arrays.items()})


def _counted(bundle: list[Shard]) -> Mask | None:
    counted = counted_in(bundle)
    return None if counted is None else counted[:, counted.any(axis=0)]
