"""P-values of the score and the gain, against shifts in time or permutations of sentences."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.data.subject import SHARD_VOXELS, map_subject
from lmfmri.encoding import nulls
from lmfmri.encoding.splits import Holdout, Splits
from lmfmri.scoring.cohort import Cohort
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.controls.scores import Scores
from lmfmri.scoring.panel import Panel
from lmfmri.scoring.problems import Refit, Work
from lmfmri.scoring.scorer import Fitter
from lmfmri.scoring.stage import Stage
from lmfmri.stats.group import mean_of_known
from lmfmri.stats.nulls import join_nulls, shift_p
from lmfmri.store import make_key

if TYPE_CHECKING:
    from lmfmri.scoring.controls import Controls

# With more rows than this, the start of the last fold stands in as a held-out test.
MAX_ROWS, STAND_IN_ROWS = 8000, 1500


class Shifts(Control):
    """The summary has a statistic per draw, for the `score` and the `gain`. Draw 0 is unshifted."""

    kind = "null"

    @classmethod
    def stages(cls, panel: Panel, settings: Controls) -> list[Stage]:
        grams = {_gram_key(panel, cohort, settings): cohort for cohort in panel.cohorts}
        calls = {key: partial(_store_gram, panel, each, settings) for key, each in grams.items()}
        return [Stage("Summing voxels for the null", calls)]

    def key_fields(self) -> list[Any]:
        return [self.problem.key_fields(), *(batch.name for batch in self._batches)]

    def work(self) -> Work:
        return {self.problem: self._batches}

    def summarise(self) -> Arrays:
        weights = np.array([len(cohort.subjects) for cohort in self.panel.cohorts])
        return {
            name: join_nulls(draws.reshape(len(weights), -1), weights / weights.sum())
            for name, draws in self.panel.read(self.problem, self._batches).items()
        }

    def add_to(self, record: dict[str, Any]) -> None:
        scores = Scores(self.panel, self.settings, self.problem).read("brain_score", "gain")
        for name, draws in self.read().items():
            is_above_zero = mean_of_known(scores["gain" if name == "gain" else "brain_score"]) > 0
            record["p_values"][f"p_{name}"] = max(shift_p(draws), 0 if is_above_zero else 0.5)
        record["facts"]["null_voxels"] = self.settings.sample or "all"

    def uses(self) -> list[str]:
        return [*super().uses(), *(batch.gram for batch in self._batches)]

    @property
    def _batches(self) -> list[Shifted]:
        panel, settings = self.panel, self.settings
        return [
            Shifted(_gram_key(panel, cohort, settings), settings.shifts, cohort.splits)
            for cohort in panel.cohorts
        ]


@dataclass(frozen=True)
class Shifted(Refit):
    """All of a cohort's voxels in the set, as their stored `gram` matrix, with that many draws."""

    gram: str
    n_draws: int
    cohort_splits: Splits

    @cached_property
    def name(self) -> str:
        return f"{self.gram.partition('/')[2]}-{self.n_draws}"

    @property
    def cost(self) -> int:
        return 0  # a null alone is not worth another actor

    @cached_property
    def splits(self) -> Splits:
        return _null_splits(self.cohort_splits)

    def score(self, fitter: Fitter) -> Arrays:
        splits, designs = self.splits, fitter.designs
        whole, rows = (
            fitter.store.read_arrays(self.gram)["gram"],
            splits.stored_rows(fitter.problem.trim),
        )
        columns = np.concatenate(rows[splits.n_train :] if splits.holdout else rows)
        gram = whole[np.ix_(np.concatenate(rows), columns - _first_column(splits))]
        null = partial(nulls.null_for, splits, designs, gram, self.n_draws)
        found = {"score": null()}
        if fitter.nuisance:
            nuisance = [np.hstack(fold) for fold in zip(*fitter.nuisance, strict=True)]
            found["gain"] = null(nuisance)
        return found


def uses_stand_in(splits: Splits) -> bool:
    return splits.in_time and not splits.holdout and sum(splits.stored_sizes()) > MAX_ROWS


def _null_splits(splits: Splits) -> Splits:
    """Return the folds that the null uses: a cohort's own, unless those are too long."""
    if not uses_stand_in(splits):
        return splits
    n_rows = sum(splits.stored_sizes())
    unused = range(n_rows - splits.stored_sizes()[-1] + STAND_IN_ROWS, n_rows)
    return replace(splits, holdout=Holdout(1, 1), censored=tuple(unused))


def _first_column(splits: Splits) -> int:
    """Return the first stored row that is rotated."""
    return sum(splits.stored_sizes()[: splits.n_train]) if splits.holdout else 0


def _gram_key(panel: Panel, cohort: Cohort, settings: Controls) -> str:
    tags, sample = [subject.tag for subject in cohort.subjects], settings.sample
    size = sample and -(-sample * len(tags) // len(panel.subjects))
    return make_key("sample", subjects=tags, voxels=panel.voxels.key, size=size)


def _store_gram(panel: Panel, cohort: Cohort, settings: Controls) -> None:
    """Store the sum of `y y'` over subjects' voxels, each weighted as it is in the brain score."""
    splits, rng = _null_splits(cohort.splits), np.random.default_rng(0)
    columns = slice(_first_column(splits), splits.stored_rows()[-1][-1] + 1)
    gram: Array = np.zeros((sum(splits.stored_sizes()), columns.stop - columns.start))
    most = None if settings.sample is None else -(-settings.sample // len(panel.subjects))
    for subject in cohort.subjects:
        weights, mapped = (
            panel.voxels.of(subject).mean(axis=0),
            map_subject(panel.store, subject.key),
        )
        voxels = np.sort(rng.permutation(np.flatnonzero(weights))[:most])
        for start in range(0, len(voxels), SHARD_VOXELS):
            at = voxels[start : start + SHARD_VOXELS]
            series = mapped[at]
            series *= np.sqrt(weights[at, None] / weights[voxels].sum(), dtype=np.float32)
            gram += series.T @ series[:, columns]
    key = _gram_key(panel, cohort, settings)
    panel.store.write_arrays(key, {"gram": gram.astype(np.float32)})
