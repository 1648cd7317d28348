"""Subjects who heard the same runs, and so share every design and its factorisation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.data.recording import Shard, Subject
from lmfmri.encoding.choice import Fits, Pools
from lmfmri.scoring.problems import Batch, Problem, Regression
from lmfmri.scoring.voxels import VoxelSet, score_in
from lmfmri.store import Store, make_key


@dataclass(frozen=True)
class Cohort:
    """Prepared subjects with their folds and voxel set: all that a control needs of a study."""

    store: Store
    regression: Regression
    tr: float
    subjects: list[Subject]
    voxels: VoxelSet

    @cached_property
    def key(self) -> str:
        keys, ridge = [s.key for s in self.subjects], self.regression.key_fields()
        return make_key("summary", subjects=keys, voxels=self.voxels.key, ridge=ridge)

    @cached_property
    def shards(self) -> list[Shard]:
        return list(dict.fromkeys(shard for each in self.subjects for shard in each.shards))

    def read(self, problem: Problem, batches: Sequence[Batch]) -> Arrays:
        """Return the stored results of these batches, joined along their last axis."""
        keys = self.regression.keys(problem, batches)
        stored = self.store.place.map(self.store.read_arrays, keys)
        return {name: np.hstack([each[name] for each in stored]) for name in stored[0]}

    def choose(self, subject: Subject, fits: Sequence[Arrays]) -> Array:
        """Return the (folds, voxels) R of whichever of a subject's fits the inner folds choose."""
        sizes, n_scans = (
            [shard.cost for shard in subject.shards],
            sum(self.regression.splits.sizes()),
        )
        pools = Pools(sizes, n_scans, self.regression.criterion)
        return pools.choose(Fits.stack([(fit["inner"], fit["r"]) for fit in fits])).test

    def score(self, subject: Subject, fold_r: Array) -> float:
        """Average a subject's (folds, voxels) over each fold's voxel set, and then over folds."""
        return float(self.fold_scores(subject, fold_r).mean())

    def fold_scores(self, subject: Subject, fold_r: Array) -> Array:
        return score_in(self.voxels.by_fold, subject, fold_r)

    def new_map(self) -> Array:
        """Return (subjects, channels) of NaN."""
        return np.full((len(self.subjects), self.voxels.by_fold.shape[1]), np.nan, np.float32)
