"""The variance that each of two models explains alone, and that they share."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.encoding.alphas import BAND_RATIOS
from lmfmri.encoding.bands import partition
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.problems import Problem, Work


@dataclass(frozen=True)
class Partition(Control):
    """The summary has each part's (subjects, channels) map, and its means over the voxel set.

    Those are `mean_PART` by subject, and `folds_PART` by subject and fold. A part is no mean over
    folds, so the latter are the jackknife's pseudo-values, which vary as such means would.
    """

    kind = "partition"

    second: Problem

    def key_fields(self) -> list[Any]:
        return [self.problem.key_fields(), self.second.key_fields()]

    def work(self) -> Work:
        """Fit each model alone, and then their mixtures."""
        joint = replace(self.problem, nuisance=None, partner=self.second.design)
        return dict.fromkeys(
            [self.problem, self.second, *(replace(joint, ratio=ratio) for ratio in BAND_RATIOS)],
            self.panel.shards,
        )

    def summarise(self) -> Arrays:
        panel, problems = self.panel, list(self.work())
        maps: dict[str, Array] = {}
        means: dict[str, list[Any]] = defaultdict(list)
        for index, subject in enumerate(panel.subjects):
            fits = {problem: panel.read(problem, subject.shards) for problem in problems}
            joint = panel.choose(subject, list(fits.values()))
            fold_r, n = (fits[self.problem]["r"], fits[self.second]["r"], joint), len(joint)
            without_each = partition(*((r.sum(axis=0) - r) / (n - 1) for r in fold_r))
            for name, values in partition(*(r.mean(axis=0) for r in fold_r)).items():
                maps.setdefault(name, panel.new_map())[index, subject.voxels] = values
                means[f"mean_{name}"].append(whole := panel.score(subject, values))
                rest = np.array([panel.score(subject, each) for each in without_each[name]])
                pseudo_values = whole + (n - 1) * (rest.mean() - rest)
                means[f"folds_{name}"].append(panel.by_label(subject, pseudo_values))
        return {**maps, **means}
