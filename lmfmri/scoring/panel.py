"""The panel: all of a study's prepared subjects, with their voxel set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.data.subject import Shard, Subject
from lmfmri.encoding.choice import Fits, Pools
from lmfmri.scoring.cohort import Cohort, find_cohorts
from lmfmri.scoring.problems import Batch, Problem, Regression
from lmfmri.scoring.thinning import counted_in, thin
from lmfmri.scoring.voxels import VoxelSet, score_in
from lmfmri.store import Store, make_key


@dataclass(frozen=True)
class Panel:
    """All that a control needs of a study.

    A subject's results are (test scores, voxels). Subjects may differ in both, so what is kept of
    them is by the study's `Splits.labels` and by channel, with NaN where a subject has nothing.

    Attributes
    ----------
    row_seconds : the time from one row to the next, or None for sentences.
    own_spaces : whether a channel is another place in each subject.
    """

    store: Store
    regression: Regression
    subjects: list[Subject]
    voxels: VoxelSet
    row_seconds: float | None
    own_spaces: bool

    @cached_property
    def key(self) -> str:
        fields: dict[str, Any] = {"subjects": [subject.tag for subject in self.subjects]}
        if any(subject.splits.labels != tuple(range(self.n_labels)) for subject in self.subjects):
            fields["labels"] = [subject.splits.labels for subject in self.subjects]
        ridge = self.regression.key_fields()
        return make_key("summary", **fields, voxels=self.voxels.key, ridge=ridge)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        return find_cohorts(self.subjects)

    @cached_property
    def shards(self) -> list[Shard]:
        """Cohort by cohort, so that each one's solver is built once."""
        subjects = (subject for cohort in self.cohorts for subject in cohort.subjects)
        return list(dict.fromkeys(shard for each in subjects for shard in each.shards))

    def shards_of(self, subject: Subject, *, thinned: bool) -> list[Shard]:
        """Return a subject's shards. `thinned` ones have only the voxel set."""
        return self._thinned[subject.name] if thinned else subject.shards

    @cached_property
    def thinned_shards(self) -> list[Shard]:
        subjects = (subject for cohort in self.cohorts for subject in cohort.subjects)
        return list(dict.fromkeys(shard for each in subjects for shard in self._thinned[each.name]))

    @cached_property
    def can_be_thinned(self) -> bool:
        return any(shard.selection for shard in self.thinned_shards)

    @cached_property
    def _thinned(self) -> dict[str, list[Shard]]:
        return {each.name: thin(each.shards, self.voxels.of(each)) for each in self.subjects}

    @cached_property
    def n_labels(self) -> int:
        return 1 + max(max(subject.splits.labels) for subject in self.subjects)

    @cached_property
    def n_channels(self) -> int:
        return max(subject.n_channels for subject in self.subjects)

    def read(self, problem: Problem, batches: Sequence[Batch]) -> Arrays:
        """Return the stored results of these batches, joined along their last axis."""
        keys = self.regression.keys(problem, batches)
        stored = self.store.place.map(self.store.read_arrays, keys)
        return {name: np.hstack([each[name] for each in stored]) for name in stored[0]}

    def choose(self, subject: Subject, fits: Sequence[Arrays], *, thinned: bool = False) -> Array:
        """Return the results of whichever of a subject's fits the inner folds choose."""
        shards, splits = self.shards_of(subject, thinned=thinned), subject.splits
        sizes, n_scans = [shard.width for shard in shards], sum(splits.sizes()[: splits.n_train])
        pools = Pools(sizes, n_scans, self.regression.criterion, counted_in(shards))
        return pools.choose(Fits.stack([(fit["inner"], fit["r"]) for fit in fits])).test

    def score(self, subject: Subject, results: Array) -> float:
        """Average a subject's results over each fold's voxel set, and then over folds."""
        return float(self.fold_scores(subject, results)[sorted(set(subject.splits.labels))].mean())

    def fold_scores(self, subject: Subject, results: Array) -> Array:
        """Average a subject's results over each fold's voxel set. Returns (labels,)."""
        return self.by_label(subject, score_in(self.voxels.of(subject), results))

    def by_label(self, subject: Subject, scores: Array) -> Array:
        return subject.splits.by_label(scores, self.n_labels)

    def new_map(self) -> Array:
        """Return (subjects, channels) of NaN."""
        return np.full((len(self.subjects), self.n_channels), np.nan, np.float32)
