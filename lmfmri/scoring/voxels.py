"""The voxels over which a brain score is averaged, and their noise ceiling."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmfmri.arrays import Array, Arrays, Mask
from lmfmri.data.subject import Subject, repeats_ceiling
from lmfmri.scoring.reliability import Reliability
from lmfmri.stats.group import mean_of_known, top_share
from lmfmri.store import Store, make_key
from lmfmri.terminal import note

_RELIABLE_SHARE = 0.25
# A subject is named whose ceiling is below this share of a median that is clearly above zero.
_LOW_SHARE, _CLEAR_CEILING = 0.25, 0.1


@dataclass(frozen=True)
class VoxelSet:
    """The chosen voxels.

    Attributes
    ----------
    key : where `overall` and `ceiling_map` are stored for the report. Each is (channels,), or
        (subjects, channels) if those have their own spaces.
    by_fold : by subject, the (folds, channels) set that is used when each fold is the test.
    ceilings : by subject, the brain score of its prediction from its repeats or the others, or NaN.
    components : the most that a shared response model had, or None if none was used.
    from_repeats : whether any ceiling is from repeats of a test story.
    uses : the keys of the entries that it was made from.
    """

    key: str
    name: str
    by_fold: dict[str, Mask]
    ceilings: dict[str, float]
    components: int | None
    from_repeats: bool
    uses: list[str]

    def of(self, subject: Subject) -> Mask:
        """Return the (test scores, voxels) that count, among a subject's results."""
        return self.by_fold[subject.name][subject.splits.tested_folds].take(subject.voxels, axis=1)


def score_in(chosen: Mask, results: Array) -> Array:
    """Average (test scores, voxels) over the voxels that are chosen for each."""
    return mean_of_known(np.where(chosen, results, np.nan), axis=1)


def choose_voxels(
    store: Store,
    subjects: list[Subject],
    reliabilities: list[Reliability],
    name: str,
    given: Mask | None,
    *,
    own_spaces: bool,
) -> VoxelSet:
    """Store and return the set of that name, once each cohort's reliability is stored.

    `given` marks the channels of a mask. A cohort shares one set, unless spaces differ.
    """
    if name.startswith("srm25") and not all(each.components for each in reliabilities):
        name, n_channels = "all", max(subject.n_channels for subject in subjects)
        every = "each subject's" if own_spaces else f"all {n_channels:,}"
        note(
            f"Brain scores are over {every} channels; choosing reliable ones takes "
            f"{Reliability.MIN_SUBJECTS} subjects with the same runs and {Reliability.MIN_VOXELS} "
            "voxels."
        )
    stored: dict[str, Arrays] = {}
    by_fold, ceilings, keys, uses = {}, {}, {}, []
    for reliability in reliabilities:
        cohort = reliability.cohort.subjects
        uses += reliability.uses()
        for members in [[each] for each in cohort] if own_spaces else [cohort]:
            key = _store_set(store, members, reliability, name, given)
            stored[key] = found = store.read_arrays(key)
            for subject, ceiling in zip(members, found["ceilings"].tolist(), strict=True):
                by_fold[subject.name], ceilings[subject.name] = found["by_fold"], ceiling
                keys[subject.name] = key
    if own_spaces or len(stored) > 1:
        own = [keys[subject.name] for subject in subjects]
        if not store.has(key := make_key("voxels", sets=own, own_spaces=own_spaces)):
            store.write_arrays(key, _join([stored[each] for each in own], own_spaces=own_spaces))
    components = max(each.components or 0 for each in reliabilities) or None
    from_repeats = any(
        each.splits.holdout and repeats_ceiling(store, each) is not None for each in subjects
    )
    return VoxelSet(key, name, by_fold, ceilings, components, from_repeats, [*uses, *stored])


def _store_set(
    store: Store, subjects: list[Subject], reliability: Reliability, name: str, given: Mask | None
) -> str:
    """Store the set of subjects who share their folds and their space, and return its key."""
    n_folds, n_channels = len(subjects[0].splits.folds), subjects[0].n_channels
    given = np.ones(n_channels, dtype=bool) if given is None else given
    keys = [reliability.key(subject) for subject in subjects] if reliability.exists else []
    fields: dict[str, Any] = {"given": hashlib.sha256(given.data).hexdigest(), "folds": n_folds}
    if subjects[0].splits.holdout:  # whose repeats may give the ceiling
        fields["subjects"] = [subject.tag for subject in subjects]
    if store.has(key := make_key("voxels", reliability=keys, name=name, **fields)):
        return key

    def own(subject: Subject, array: str) -> Array:
        """Return one subject's (folds, voxels)."""
        shape = (n_folds, len(subject.voxels))
        if array == "ceiling" and (repeats := repeats_ceiling(store, subject)) is not None:
            return np.broadcast_to(repeats, shape)
        return (
            store.read_arrays(reliability.key(subject))[array] if keys else np.full(shape, np.nan)
        )

    def group_mean(array: str) -> Array:
        total, count = np.zeros((2, n_folds, n_channels))
        for subject in subjects:
            total[:, subject.voxels] += np.nan_to_num(r := own(subject, array))
            count[:, subject.voxels] += np.isfinite(r)
        # Like the group mask, a reliable voxel must be present in half of the subjects.
        return np.asarray(total / np.where(2 * count >= len(subjects), count, np.nan))

    tested = sorted(set(subjects[0].splits.tested_folds))
    ceiling_map = group_mean("ceiling")[tested].mean(axis=0)
    overall = top_share(ceiling_map, _RELIABLE_SHARE) if name.startswith("srm25") else given
    by_fold = np.tile(overall, (n_folds, 1))
    if name == "srm25":
        by_fold = np.array([top_share(r, _RELIABLE_SHARE) for r in group_mean("without")])
    ceilings = [score_in(by_fold[:, s.voxels], own(s, "ceiling"))[tested].mean() for s in subjects]
    arrays = {"by_fold": by_fold, "overall": overall, "ceiling_map": ceiling_map}
    store.write_arrays(key, {**arrays, "ceilings": ceilings})
    return key


def _join(sets: list[Arrays], *, own_spaces: bool) -> Arrays:
    """Return the maps of the report, from each subject's stored set."""
    overall, ceiling = np.full((2, len(sets), max(len(each["overall"]) for each in sets)), np.nan)
    for index, each in enumerate(sets):
        own = np.s_[index, : len(each["overall"])]
        overall[own], ceiling[own] = each["overall"], each["ceiling_map"]
    if own_spaces:
        return {"overall": overall == 1, "ceiling_map": ceiling}
    return {"overall": overall.mean(axis=0) >= 0.5, "ceiling_map": mean_of_known(ceiling)}


def outsider_notes(voxels: VoxelSet) -> list[str]:
    """Name the subjects whom the others hardly predict."""
    known = {name: r for name, r in voxels.ceilings.items() if np.isfinite(r)}
    if voxels.from_repeats or len(known) < 3:
        return []
    if not (usual := float(np.median(list(known.values())))) > _CLEAR_CEILING:
        return []
    low = [f"{name} ({r:.2f})" for name, r in known.items() if r < _LOW_SHARE * usual]
    if not low:
        return []
    return [
        f"These subjects share little or no response with the others, whose noise ceiling is about "
        f"{usual:.2f}: {', '.join(low)}. They are counted. Check their files, and leave out any "
        "that are faulty with `subjects:`."
    ]
