"""Each layer scored alone, and the best layer as the inner folds choose it."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmfmri.arrays import Array, Arrays
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.problems import Work
from lmfmri.stats.group import mean_of_known


class Layers(Control):
    """The summary has each subject's `scores` by layer, and the `best_layer` map.

    `folds` has those scores by fold, as (layers, subjects, folds), and then the best layer's. The
    map is by subject if those have their own spaces. A model with one layer has an empty summary.
    """

    kind = "layers"
    columns = ("best_layer_score",)
    needs_layers = may_thin = True

    def key_fields(self) -> list[Any]:
        return [replace(self.problem, nuisance=None).key_fields()]

    def work(self) -> Work:
        n_layers = len(self.panel.store.read_arrays(self.problem.design, "widths")["widths"])
        problems = [replace(self.problem, nuisance=None, layer=n) for n in range(n_layers)]
        return dict.fromkeys(problems, self.shards) if n_layers > 1 else {}

    def summarise(self) -> Arrays:
        panel, problems = self.panel, list(self.work())
        if not problems:
            return {}
        shape = (len(problems), panel.n_labels, panel.n_channels)
        total, by_subject, own_maps = np.zeros(shape), [], []
        for subject in panel.subjects:
            shards = panel.shards_of(subject, thinned=self.is_thinned)
            fits = [panel.read(problem, shards) for problem in problems]
            best = panel.choose(subject, fits, thinned=self.is_thinned)
            fold_r = [*(fit["r"] for fit in fits), best]
            by_subject.append([panel.fold_scores(subject, r) for r in fold_r])
            inner = [panel.by_label(subject, fit["inner"]) for fit in fits]
            mapped = panel.voxels.of(subject).any(axis=0) | (not self.is_thinned)
            total[..., subject.voxels] += np.nan_to_num(inner) * mapped
            if panel.own_spaces:
                own_maps.append(_most_chosen(total))
                total[:] = 0
        folds = np.swapaxes(by_subject, 0, 1)
        return {
            "folds": folds,
            "scores": mean_of_known(folds[:-1], axis=2),
            "best_layer_score": mean_of_known(folds[-1], axis=1),
            "best_layer": np.array(own_maps) if own_maps else _most_chosen(total),
        }

    def add_to(self, record: dict[str, Any]) -> None:
        if found := self.read():
            by_layer = mean_of_known(found["scores"], axis=1).tolist()
            record["curves"]["layer_score"] = list(enumerate(by_layer))


def _most_chosen(inner: Array) -> Array:
    """Return the layer that is best in most of (layers, folds, channels). 0 means no score."""
    is_best = inner.argmax(axis=0) == np.arange(len(inner))[:, None, None]
    votes = (is_best & inner.any(axis=0)).sum(axis=1)
    return np.where(votes.any(axis=0), votes.argmax(axis=0), np.nan)
