"""Each layer scored alone, and the best layer as the inner folds choose it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.data.recording import Subject
from lmfmri.encoding.scores import choose
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.problems import Work
from lmfmri.stats.group import mean_of_known


class Layers(Control):
    """The summary has (layers, subjects) `scores` and a `best_layer` map; for one layer, nothing.

    In `best_layer_score` each voxel has its own best layer. The map has the group's.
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
        scores = np.empty((len(problems), len(cohort.subjects)))
        total, best_scores = np.zeros((len(problems), *cohort.voxels.by_fold.shape)), []
        scored = np.zeros(total.shape[-1], dtype=bool)

        def fits(index: int, subject: Subject) -> Iterator[tuple[Array, Array]]:
            for layer, problem in enumerate(problems):
                found = cohort.read(problem, subject.shards)
                scores[layer, index] = cohort.score(subject, found["r"])
                total[layer][:, subject.voxels] += np.nan_to_num(found["inner"])
                scored[subject.voxels] |= np.isfinite(found["r"]).all(axis=0)
                yield found["inner"], found["r"]

        for index, subject in enumerate(cohort.subjects):
            best_scores.append(cohort.score(subject, choose(fits(index, subject))[1]))
        votes = (total.argmax(axis=0) == np.arange(len(problems))[:, None, None]).sum(axis=1)
        best_layer = np.where(scored, votes.argmax(axis=0), np.nan)
        return {"scores": scores, "best_layer_score": best_scores, "best_layer": best_layer}

    def add_to(self, record: dict[str, Any]) -> None:
        if found := self.read():
            by_layer = mean_of_known(found["scores"], axis=1).tolist()
            record["curves"]["layer_score"] = list(enumerate(by_layer))
