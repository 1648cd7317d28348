"""The variance that each of two models explains alone, and that they share."""

from dataclasses import dataclass, replace
from typing import Any

from lmfmri.arrays import Array, Arrays
from lmfmri.encoding.alphas import BAND_RATIOS
from lmfmri.encoding.bands import partition
from lmfmri.encoding.scores import choose
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.problems import Problem, Work


@dataclass(frozen=True)
class Partition(Control):
    """The summary has each part's (subjects, channels) map, and as `mean_PART` subjects' means."""

    kind = "partition"

    second: Problem

    def key_fields(self) -> list[Any]:
        return [self.problem.key_fields(), self.second.key_fields()]

    def work(self) -> Work:
        """Fit each model alone, and then their mixtures."""
        joint = replace(self.problem, nuisance=None, partner=self.second.design)
        return dict.fromkeys(
            [self.problem, self.second, *(replace(joint, ratio=ratio) for ratio in BAND_RATIOS)],
            self.cohort.shards,
        )

    def summarise(self) -> Arrays:
        cohort, problems = self.cohort, list(self.work())
        maps: dict[str, Array] = {}
        means: dict[str, list[float]] = {}
        for index, subject in enumerate(cohort.subjects):
            fits = {problem: cohort.read(problem, subject.shards) for problem in problems}
            _, joint = choose((fit["inner"], fit["r"]) for fit in fits.values())
            fold_r = (fits[self.problem]["r"], fits[self.second]["r"], joint)
            for name, values in partition(*(r.mean(axis=0) for r in fold_r)).items():
                maps.setdefault(name, cohort.new_map())[index, subject.voxels] = values
                means.setdefault(f"mean_{name}", []).append(cohort.score(subject, values))
        return {**maps, **means}
