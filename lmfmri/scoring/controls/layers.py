"""Each layer scored alone, and the best layer as the inner folds choose it."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmfmri.arrays import Arrays
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.problems import Work
from lmfmri.stats.group import mean_of_known


class Layers(Control):
    """The summary has each subject's `scores` by layer, and the group's `best_layer` map.

    `folds` has those scores by fold, as (layers, subjects, folds), and then the best layer's. A
    model with one layer has an empty summary.
    """

    kind = "layers"
    columns = ("best_layer_score",)
    needs_layers = True

    def key_fields(self) -> list[Any]:
        return [replace(self.problem, nuisance=None).key_fields()]

    def work(self) -> Work:
        n_layers = len(self.cohort.store.read_arrays(self.problem.design, "widths")["widths"])
        problems = [replace(self.problem, nuisance=None, layer=n) for n in range(n_layers)]
        return dict.fromkeys(problems, self.cohort.shards) if n_layers > 1 else {}

    def summarise(self) -> Arrays:
        cohort, problems = self.cohort, list(self.work())
        if not problems:
            return {}
        total = np.zeros((len(problems), *cohort.voxels.by_fold.shape))
        scored, by_subject = np.zeros(total.shape[-1], dtype=bool), []
        for subject in cohort.subjects:
            fits = [cohort.read(problem, subject.shards) for problem in problems]
            fold_r = [*(fit["r"] for fit in fits), cohort.choose(subject, fits)]
            by_subject.append([cohort.fold_scores(subject, r) for r in fold_r])
            total[..., subject.voxels] += np.nan_to_num([fit["inner"] for fit in fits])
            scored[subject.voxels] |= np.isfinite(fold_r[-1]).all(axis=0)
        folds = np.swapaxes(by_subject, 0, 1)
        votes = (total.argmax(axis=0) == np.arange(len(problems))[:, None, None]).sum(axis=1)
        return {
            "folds": folds,
            "scores": folds[:-1].mean(axis=2),
            "best_layer_score": folds[-1].mean(axis=1),
            "best_layer": np.where(scored, votes.argmax(axis=0), np.nan),
        }

    def add_to(self, record: dict[str, Any]) -> None:
        if found := self.read():
            by_layer = mean_of_known(found["scores"], axis=1).tolist()
            record["curves"]["layer_score"] = list(enumerate(by_layer))
