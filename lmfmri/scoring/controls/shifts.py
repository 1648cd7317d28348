"""P-values of the score and the gain, from refits with the stimulus shifted in time."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.data.recording import map_subject
from lmfmri.encoding.nulls import shifted
from lmfmri.scoring.cohort import Cohort
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.problems import Refit, Work
from lmfmri.scoring.scorer import Fitter
from lmfmri.scoring.stage import Stage
from lmfmri.stats.nulls import gain_p, shift_p
from lmfmri.store import make_key

if TYPE_CHECKING:
    from lmfmri.scoring.controls import Controls

# The null takes a quarter of the work of a score or, on a small study, a few seconds.
_SHARE, _LEAST_WORK, _LEAST_SAMPLE = 0.25, 8e9, 48
_SHIFTED_AT_ONCE = 16384  # voxels


class Shifts(Control):
    """The summary has each draw's `score` and `gain`. Draw 0 is unshifted."""

    kind = "null"

    @classmethod
    def stages(cls, cohort: Cohort, settings: Controls) -> list[Stage]:
        key, size = _sample(cohort, settings)
        return [Stage("Sampling voxels for the null", {key: partial(_draw, cohort, key, size)})]

    def key_fields(self) -> list[Any]:
        key, _ = _sample(self.cohort, self.settings)
        return [self.problem.key_fields(), key, self.settings.shifts]

    def work(self) -> Work:
        (key, size), n = _sample(self.cohort, self.settings), self.settings.shifts + 1
        step = max(1, _SHIFTED_AT_ONCE // size)
        return {self.problem: [Shifted(key, at, min(at + step, n)) for at in range(0, n, step)]}

    def summarise(self) -> Arrays:
        return self.cohort.read(self.problem, self.work()[self.problem])

    def add_to(self, record: dict[str, Any]) -> None:
        draws, tests = self.read(), {"score": shift_p, "gain": gain_p}
        record["p_values"] |= {f"p_{name}": tests[name](draws[name]) for name in draws}
        record["facts"]["sample"] = _sample(self.cohort, self.settings)[1]

    def uses(self) -> list[str]:
        return [*super().uses(), _sample(self.cohort, self.settings)[0]]


@dataclass(frozen=True)
class Shifted(Refit):
    """The draws `start:stop` of a stored sample of voxels."""

    sample: str
    start: int
    stop: int

    @cached_property
    def name(self) -> str:
        return f"{self.sample.partition('/')[2]}-{self.start}-{self.stop}"

    @property
    def cost(self) -> int:
        return 0  # a null alone is not worth another actor's operators

    def score(self, fitter: Fitter) -> Arrays:
        sample, draws = fitter.store.read_arrays(self.sample), range(self.start, self.stop)
        runs, weights, solver = fitter.split(sample["bold"]), sample["weights"], fitter.solver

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


def _sample(cohort: Cohort, settings: Controls) -> tuple[str, int]:
    """Return the key of the voxels to which the null is fitted, and their number over subjects."""
    n_scans, n_voxels = sum(cohort.regression.splits.sizes()), sum(s.cost for s in cohort.shards)
    work = max(_SHARE * n_voxels, _LEAST_WORK / n_scans**2)
    size = settings.sample or max(_LEAST_SAMPLE, int(work / (2 * settings.shifts + 2)))
    size, keys = min(size, cohort.n_chosen), [subject.key for subject in cohort.subjects]
    return make_key("sample", subjects=keys, voxels=cohort.voxels.key, size=size), size


def _draw(cohort: Cohort, key: str, size: int) -> None:
    """Store subjects' voxels from the set. With all of them, `weights` give the brain score."""
    sets = [cohort.voxels.by_fold[:, subject.voxels] for subject in cohort.subjects]
    eligible = [np.flatnonzero(each.any(axis=0)) for each in sets]
    counts = np.cumsum([len(each) for each in eligible])
    drawn = np.split(np.random.default_rng(0).permutation(counts[-1]) < size, counts[:-1])
    bold, weights = [], []
    for subject, inside, voxels, taken in zip(cohort.subjects, sets, eligible, drawn, strict=True):
        if taken.any():
            bold.append(map_subject(cohort.store, subject.key)[voxels[taken]])
            weights.append(inside[:, voxels[taken]] / inside.sum(axis=1).clip(min=1)[:, None])
    cohort.store.write_arrays(key, {"bold": np.vstack(bold), "weights": np.hstack(weights)})
