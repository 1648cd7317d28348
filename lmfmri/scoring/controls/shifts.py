"""P-values of the score and the gain, against shifts of the stimulus in time."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfmri.arrays import Arrays
from lmfmri.data.recording import map_subject
from lmfmri.encoding.nulls import draw_lags, shift_null
from lmfmri.scoring.cohort import Cohort
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.controls.scores import Scores
from lmfmri.scoring.problems import Refit, Work
from lmfmri.scoring.scorer import Fitter
from lmfmri.scoring.stage import Stage
from lmfmri.stats.group import mean_of_known
from lmfmri.stats.nulls import shift_p
from lmfmri.store import make_key

if TYPE_CHECKING:
    from lmfmri.scoring.controls import Controls


class Shifts(Control):
    """The summary has a statistic per draw, for the `score` and the `gain`. Draw 0 is unshifted."""

    kind = "null"

    @classmethod
    def stages(cls, cohort: Cohort, settings: Controls) -> list[Stage]:
        key = _gram_key(cohort, settings)
        return [Stage("Summing voxels for the null", {key: partial(_store_gram, cohort, settings)})]

    def key_fields(self) -> list[Any]:
        return [self.problem.key_fields(), self._batch.name]

    def work(self) -> Work:
        return {self.problem: [self._batch]}

    def summarise(self) -> Arrays:
        return self.cohort.read(self.problem, [self._batch])

    def add_to(self, record: dict[str, Any]) -> None:
        scores = Scores(self.cohort, self.settings, self.problem).read("brain_score", "gain")
        for name, draws in self.read().items():
            is_above_zero = mean_of_known(scores["gain" if name == "gain" else "brain_score"]) > 0
            record["p_values"][f"p_{name}"] = max(shift_p(draws), 0 if is_above_zero else 0.5)
        record["facts"]["null_voxels"] = self.settings.sample or "all"

    def uses(self) -> list[str]:
        return [*super().uses(), self._batch.gram]

    @property
    def _batch(self) -> Shifted:
        return Shifted(_gram_key(self.cohort, self.settings), self.settings.shifts)


@dataclass(frozen=True)
class Shifted(Refit):
    """All voxels of the set, as their stored `gram` matrix, with that many draws."""

    gram: str
    n_draws: int

    @cached_property
    def name(self) -> str:
        return f"{self.gram.partition('/')[2]}-{self.n_draws}"

    @property
    def cost(self) -> int:
        return 0  # a null alone is not worth another actor

    def score(self, fitter: Fitter) -> Arrays:
        whole, designs = fitter.store.read_arrays(self.gram)["gram"], fitter.designs
        kept = np.vstack(fitter.split(np.arange(len(whole), dtype=float)[None])).ravel().astype(int)
        gram, lags = whole[np.ix_(kept, kept)], draw_lags(list(map(len, designs)), self.n_draws)
        found = {"score": shift_null(designs, gram, lags)}
        if fitter.nuisance:
            nuisance = [np.hstack(fold) for fold in zip(*fitter.nuisance, strict=True)]
            found["gain"] = shift_null(designs, gram, lags, nuisance)
        return found


def _gram_key(cohort: Cohort, settings: Controls) -> str:
    keys = [subject.key for subject in cohort.subjects]
    return make_key("sample", subjects=keys, voxels=cohort.voxels.key, size=settings.sample)


def _store_gram(cohort: Cohort, settings: Controls) -> None:
    """Store the sum of `y y'` over subjects' voxels, each weighted as it is in the brain score."""
    n_scans, rng = sum(cohort.regression.splits.sizes()), np.random.default_rng(0)
    gram, weights = np.zeros((n_scans, n_scans)), cohort.voxels.by_fold.mean(axis=0)
    most = None if settings.sample is None else -(-settings.sample // len(cohort.subjects))
    for subject in cohort.subjects:
        own = np.asarray(weights)[subject.voxels]
        voxels = np.sort(rng.permutation(np.flatnonzero(own))[:most])
        scale = np.sqrt(own[voxels] / own[voxels].sum(), dtype=np.float32)
        series = map_subject(cohort.store, subject.key)[voxels] * scale[:, None]
        gram += series.T @ series
    cohort.store.write_arrays(_gram_key(cohort, settings), {"gram": gram.astype(np.float32)})
