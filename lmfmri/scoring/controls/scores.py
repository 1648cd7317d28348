"""Each subject's brain score and gain: over all folds with their maps, and fold by fold."""

from typing import Any

import numpy as np

from lmfmri.arrays import Array, Arrays, Mask
from lmfmri.data.recording import Subject
from lmfmri.encoding.alphas import responsive_r
from lmfmri.scoring.cohort import Cohort
from lmfmri.scoring.controls.control import Control

# Each measure's name in a result, and in a shard.
MEASURES = {"brain_score": "r", "baseline_score": "baseline", "gain": "gain"}


class Scores(Control):
    """The summary also has (subjects, channels) maps: `r` and, with the nuisance, `gain_r`."""

    kind = "scores"
    columns = (*MEASURES, "n_voxels", "share_lowest_alpha", "share_highest_alpha")

    def summarise(self) -> Arrays:
        cohort = self.cohort
        threshold = responsive_r(sum(cohort.regression.splits.sizes()))
        mapped = {"r": "r", "gain_r": "gain"} if self.problem.nuisance else {"r": "r"}
        maps = {name: cohort.new_map() for name in mapped}
        rows, responsive = [], np.zeros(3, dtype=np.int64)
        for index, subject in enumerate(cohort.subjects):
            found = cohort.read(self.problem, subject.shards)
            for name, values in mapped.items():
                maps[name][index, subject.voxels] = found[values].mean(axis=0)
            by_fold, used = _by_fold(cohort, subject, found)
            row = {name: float(values.mean()) for name, values in by_fold.items()}
            row["n_voxels"] = round(used.sum() / len(used))
            for column, end in (("share_lowest_alpha", -1), ("share_highest_alpha", 1)):
                row[column] = (found["end"][used] == end).sum() / (used.sum() or np.nan)
            rows.append(row)
            ends = found["end"][:, found["r"].mean(axis=0, dtype=np.float64) > threshold]
            responsive += [(ends == end).sum() for end in (-1, 0, 1)]
        columns = {column: [row[column] for row in rows] for column in self.columns}
        return {**columns, **maps, "responsive_by_end": responsive}


class Folds(Control):
    """The summary has each of the `MEASURES` as (subjects, folds), and `r` with channels too."""

    kind = "folds"

    def summarise(self) -> Arrays:
        cohort, rows = self.cohort, []
        r = np.full((len(cohort.subjects), *cohort.voxels.by_fold.shape), np.nan, dtype=np.float16)
        for index, subject in enumerate(cohort.subjects):
            found = cohort.read(self.problem, subject.shards)
            rows.append(_by_fold(cohort, subject, found)[0])
            r[index][:, subject.voxels] = found["r"]
        return {"r": r, **{name: [row[name] for row in rows] for name in MEASURES}}

    def add_to(self, record: dict[str, Any]) -> None:
        record["folds"] = {name: values.tolist() for name, values in self.read(*MEASURES).items()}


def _by_fold(cohort: Cohort, subject: Subject, found: Arrays) -> tuple[dict[str, Array], Mask]:
    """Return each measure per fold, and which (folds, voxels) count: those with R in all folds."""
    used = cohort.voxels.by_fold[:, subject.voxels] & np.isfinite(found["r"]).all(axis=0)
    return {
        name: cohort.fold_scores(subject, np.where(used, found.get(stored, np.nan), np.nan))
        for name, stored in MEASURES.items()
    }, used
