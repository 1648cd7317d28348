"""Each subject's brain score and gain: over all folds with their maps, and fold by fold."""

from typing import Any

import numpy as np

from lmfmri.arrays import Array, Arrays, Mask
from lmfmri.data.subject import Subject
from lmfmri.encoding.alphas import responsive_r
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.panel import Panel

# Each measure's name in a result, and in a shard.
MEASURES = {"brain_score": "r", "baseline_score": "baseline", "gain": "gain"}


class Scores(Control):
    """The summary also has (subjects, channels) maps: `r` and, with the nuisance, `gain_r`."""

    kind = "scores"
    columns = (*MEASURES, "n_voxels", "share_lowest_alpha", "share_highest_alpha")

    def summarise(self) -> Arrays:
        panel = self.panel
        mapped = {"r": "r", "gain_r": "gain"} if self.problem.nuisance else {"r": "r"}
        maps = {name: panel.new_map() for name in mapped}
        rows, responsive = [], np.zeros(3, dtype=np.int64)
        for index, subject in enumerate(panel.subjects):
            found = panel.read(self.problem, panel.shards_of(subject, thinned=self.is_thinned))
            for name, values in mapped.items():
                maps[name][index, subject.voxels] = found[values].mean(axis=0)
            by_fold, used = _by_fold(panel, subject, found)
            labels = sorted(set(subject.splits.labels))
            row = {name: float(values[labels].mean()) for name, values in by_fold.items()}
            row["n_voxels"] = round(used.sum() / len(used))
            for column, end in (("share_lowest_alpha", -1), ("share_highest_alpha", 1)):
                row[column] = (found["end"][used] == end).sum() / (used.sum() or np.nan)
            rows.append(row)
            threshold = responsive_r(sum(subject.splits.sizes()))
            ends = found["end"][:, found["r"].mean(axis=0, dtype=np.float64) > threshold]
            responsive += [(ends == end).sum() for end in (-1, 0, 1)]
        columns = {column: [row[column] for row in rows] for column in self.columns}
        return {**columns, **maps, "responsive_by_end": responsive}


class CurveScores(Scores):
    """Those of a checkpoint between a curve's ends, of which only the means are shown."""

    may_thin = True


class Folds(Control):
    """The summary has each of the `MEASURES` as (subjects, labels), and `r` with channels too."""

    kind = "folds"

    def summarise(self) -> Arrays:
        panel, rows = self.panel, []
        r = np.full((len(panel.subjects), panel.n_labels, panel.n_channels), np.nan, np.float16)
        for index, subject in enumerate(panel.subjects):
            found = panel.read(self.problem, subject.shards)
            rows.append(_by_fold(panel, subject, found)[0])
            r[index][:, subject.voxels] = panel.by_label(subject, found["r"])
        return {"r": r, **{name: [row[name] for row in rows] for name in MEASURES}}

    def add_to(self, record: dict[str, Any]) -> None:
        record["folds"] = {name: values.tolist() for name, values in self.read(*MEASURES).items()}


def _by_fold(panel: Panel, subject: Subject, found: Arrays) -> tuple[dict[str, Array], Mask]:
    """Return each measure per fold, and which (folds, voxels) count: those with R in all folds."""
    used = panel.voxels.of(subject) & np.isfinite(found["r"]).all(axis=0)
    return {
        name: panel.fold_scores(subject, np.where(used, found.get(stored, np.nan), np.nan))
        for name, stored in MEASURES.items()
    }, used
