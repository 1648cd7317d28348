"""The voxels over which a brain score is averaged, and their noise ceiling."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import Array, Mask
from lmfmri.data.recording import Subject
from lmfmri.scoring.reliability import reliability_keys, stage_keys
from lmfmri.stats.group import mean_of_known, top_share
from lmfmri.store import Store, make_key
from lmfmri.terminal import note

_RELIABLE_SHARE = 0.25
# A shared response needs other subjects to average, and many more voxels than components.
_MIN_SUBJECTS, _MIN_VOXELS = 4, 500
_SCANS_PER_COMPONENT = 10
# A subject is named whose ceiling is below this share of a median that is clearly above zero.
_LOW_SHARE, _CLEAR_CEILING = 0.25, 0.1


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
    by_fold: Mask
    ceilings: list[float]
    components: int | None
    uses: list[str]


def score_in(by_fold: Mask, subject: Subject, fold_r: Array) -> Array:
    """Average a subject's (folds, voxels) correlations over each fold's set."""
    return mean_of_known(np.where(by_fold[:, subject.voxels], fold_r, np.nan), axis=1)


def count_components(
    wanted: int, n_subjects: int, n_channels: int, n_scans: list[int]
) -> int | None:
    """Return the size of the shared response model, or None for a study too small to have one."""
    if n_subjects < _MIN_SUBJECTS or n_channels < _MIN_VOXELS:
        return None
    return min(wanted, max(1, sum(sorted(n_scans)[:-2]) // _SCANS_PER_COMPONENT))


def choose_voxels(
    store: Store,
    subjects: list[Subject],
    n_folds: int,
    name: str,
    given: Mask,
    components: int | None,
) -> VoxelSet:
    """Store and return the set of that name, once the subjects' reliability is stored.

    `given` marks the channels of a mask, or all.
    """
    n_channels, keys = len(given), reliability_keys(subjects, components)
    if components is None and name.startswith("srm25"):
        name = "all"
        note(
            f"Brain scores are over all {n_channels:,} channels; choosing reliable ones takes "
            f"{_MIN_SUBJECTS} subjects and {_MIN_VOXELS} voxels."
        )
    key = make_key(
        "voxels",
        reliability=keys,
        name=name,
        given=hashlib.sha256(given.data).hexdigest(),
        folds=n_folds,
    )

    def group_mean(array: str) -> NDArray[np.float64]:
        total, count = np.zeros((2, n_folds, n_channels))
        for subject, each in zip(subjects, keys, strict=False):
            r = store.read_arrays(each)[array]
            total[:, subject.voxels] += np.nan_to_num(r)
            count[:, subject.voxels] += np.isfinite(r)
        # Like the group mask, a reliable voxel must be present in half of the subjects.
        return np.asarray(total / np.where(2 * count >= len(subjects), count, np.nan))

    if not store.has(key):
        ceiling_map = group_mean("ceiling").mean(axis=0)
        overall = top_share(ceiling_map, _RELIABLE_SHARE) if name.startswith("srm25") else given
        by_fold = np.tile(overall, (n_folds, 1))
        if name == "srm25":
            by_fold = np.array([top_share(r, _RELIABLE_SHARE) for r in group_mean("without")])
        ceilings = [
            score_in(by_fold, subject, store.read_arrays(each)["ceiling"]).mean()
            for subject, each in zip(subjects, keys, strict=False)
        ]
        arrays = {"by_fold": by_fold, "overall": overall, "ceiling_map": ceiling_map}
        store.write_arrays(key, {**arrays, "ceilings": ceilings or [np.nan]})
    stored = store.read_arrays(key)
    uses = [*keys, *stage_keys(subjects, components)]
    return VoxelSet(key, name, stored["by_fold"], stored["ceilings"].tolist(), components, uses)


def outsider_notes(subjects: list[Subject], ceilings: list[float]) -> list[str]:
    """Name the subjects whom the others hardly predict."""
    if len(subjects) < 3 or not (usual := float(np.median(ceilings))) > _CLEAR_CEILING:
        return []
    pairs = zip(subjects, ceilings, strict=True)
    low = [f"{subject.name} ({r:.2f})" for subject, r in pairs if r < _LOW_SHARE * usual]
    if not low:
        return []
    return [
        f"These subjects share little or no response with the others, whose noise ceiling is about "
        f"{usual:.2f}: {', '.join(low)}. They are counted. Check their files, and leave out any "
        "that are faulty with `subjects:`."
    ]
