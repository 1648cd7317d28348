"""The voxels over which a brain score is averaged, and their noise ceiling."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.actors.reliability import predict_from_others, stage_keys
from lmfmri.actors.runtime import Runtime
from lmfmri.actors.summaries import score_in
from lmfmri.data.subjects import Subject
from lmfmri.stats.group import top_share
from lmfmri.store import make_key
from lmfmri.sweep.plan import Scoring
from lmfmri.terminal import note

_RELIABLE_SHARE = 0.25
# A shared response needs other subjects to average, and many more voxels than components.
_MIN_SUBJECTS, _MIN_VOXELS = 4, 500
_SCANS_PER_COMPONENT = 10


@dataclass(frozen=True)
class VoxelSet:
    """The chosen voxels.

    Attributes
    ----------
    key : where `by_fold`, `overall` and `ceiling_map` are stored for the report.
    by_fold : (folds, channels), the set that is used when each fold is the test.
    ceilings : per subject, the brain score of its prediction from the others; NaN with no others.
    components : those of the shared response model, or None if it was not used.
    uses : the keys of the entries that it was made from.
    """

    key: str
    name: str
    by_fold: NDArray[np.bool_]
    ceilings: list[float]
    components: int | None
    uses: list[str]


def choose_voxels(runtime: Runtime, plan: Scoring, subjects: list[Subject]) -> VoxelSet:
    store, choice, n_channels = plan.store, plan.sweep.voxels, len(plan.study.channels)
    n_scans = [fold.stop - fold.start for fold in plan.study.folds]
    components = None
    if len(subjects) >= _MIN_SUBJECTS and n_channels >= _MIN_VOXELS:
        most = max(1, sum(sorted(n_scans)[:-2]) // _SCANS_PER_COMPONENT)
        components = min(plan.sweep.components, most)
    name = f"mask {choice.name}" if isinstance(choice, Path) else choice
    if components is None and name.startswith("srm25"):
        name = "all"
        note(
            f"Brain scores are over all {n_channels:,} channels; choosing reliable ones takes "
            f"{_MIN_SUBJECTS} subjects and {_MIN_VOXELS} voxels."
        )
    given = np.ones(n_channels, dtype=bool) if plan.chosen_voxels is None else plan.chosen_voxels
    keys = (
        predict_from_others(runtime, store, subjects, n_scans, components) if subjects[1:] else []
    )
    key = make_key(
        "voxels",
        reliability=keys,
        name=name,
        given=hashlib.sha256(given.data).hexdigest(),
        folds=len(n_scans),
    )

    def group_mean(array: str) -> NDArray[np.float64]:
        total, count = np.zeros((2, len(n_scans), n_channels))
        for subject, each in zip(subjects, keys, strict=False):
            r = store.read_arrays(each)[array]
            total[:, subject.voxels] += np.nan_to_num(r)
            count[:, subject.voxels] += np.isfinite(r)
        # Like the group mask, a reliable voxel must be present in half of the subjects.
        return np.asarray(total / np.where(2 * count >= len(subjects), count, np.nan))

    if not store.has(key):
        ceiling_map = group_mean("ceiling").mean(axis=0)
        overall = top_share(ceiling_map, _RELIABLE_SHARE) if name.startswith("srm25") else given
        by_fold = np.tile(overall, (len(n_scans), 1))
        if name == "srm25":
            by_fold = np.array([top_share(r, _RELIABLE_SHARE) for r in group_mean("without")])
        ceilings = [
            score_in(by_fold, subject, store.read_arrays(each)["ceiling"])
            for subject, each in zip(subjects, keys, strict=False)
        ]
        arrays = {"by_fold": by_fold, "overall": overall, "ceiling_map": ceiling_map}
        store.write_arrays(key, {**arrays, "ceilings": ceilings or [np.nan]})
    stored = store.read_arrays(key)
    uses = [*keys, *stage_keys(subjects, components)]
    return VoxelSet(key, name, stored["by_fold"], stored["ceilings"].tolist(), components, uses)
