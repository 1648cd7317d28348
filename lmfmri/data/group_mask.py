"""The mask of a study that gives none: voxels present in at least half of the subjects."""

import warnings
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np

from lmfmri.arrays import Mask
from lmfmri.data.fmri.bold import read_bold
from lmfmri.data.space import Space
from lmfmri.data.study import Study
from lmfmri.errors import InputError
from lmfmri.store import Store, make_key

# The outline of a brain shows in a few scans, and these are all that must be decompressed.
_SCANS_PER_RUN = 4


def with_group_mask(store: Store, study: Study) -> Study:
    """Narrow an unmasked study of volumes to its group mask, or each subject to its own.

    Other studies are returned as they are.
    """
    participants = study.participants
    if study.entry.mask or any(each.space.kind != "volume" for each in participants.values()):
        return study
    present, unreadable = {}, []
    for name, own in participants.items():
        files = [recording.file for recording in own.recordings]
        key = make_key("presence", files=store.fingerprint(files), grid=own.space.to_json())
        if not store.has(key):
            try:
                store.write_arrays(key, {"present": np.packbits(_presence(files, own.space))})
            except InputError as error:  # the subject is named when it fails to be prepared
                unreadable.append(error)
                continue
        present[name] = np.unpackbits(store.read_arrays(key)["present"], count=own.space.size)
    if not present:
        raise unreadable[0]
    if study.own_spaces:
        channels = {name: np.flatnonzero(own) for name, own in present.items() if own.any()}
        note = "Each subject's mask has the voxels that are present in it."
    else:
        count = sum(present.values(), np.zeros(study.first.space.size, dtype=np.int64))
        if not (common := np.flatnonzero(2 * count >= len(present))).size:
            raise InputError(f"{study.path}: no voxel is present in half of the subjects.")
        channels = dict.fromkeys(participants, common)
        note = (
            f"The group mask has {len(common):,} voxels, present in at least half of the subjects."
        )
    masked = {
        n: replace(own, channels=channels.get(n, own.channels)) for n, own in participants.items()
    }
    return replace(study, participants=masked, notes=[*study.notes, note])


def _presence(files: list[Path], space: Space) -> Mask:
    """Return nilearn's EPI mask or, where the images show no head, the voxels that hold data."""
    from nilearn.masking import compute_epi_mask

    everywhere = np.arange(space.size)
    total, holds_data = np.zeros(space.size), np.ones(space.size, dtype=bool)
    for file in files:
        scans = read_bold(file, everywhere, space, _SCANS_PER_RUN)
        holds_data &= np.isfinite(scans).all(axis=0) & scans.any(axis=0)
        total += np.nan_to_num(scans).mean(axis=0)
    mean = nibabel.Nifti1Image(total.reshape(space.shape, order="F"), space.affine)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Computed an empty mask")
        head = np.asarray(compute_epi_mask(mean).dataobj).ravel(order="F") > 0
    if not head.any() or head.all():
        return holds_data
    # Standardised or cropped data have no bright head on a dark ground.
    bright = np.median(total[head]) > max(3 * np.median(np.abs(total[~head])), -2 * total.min())
    return holds_data & head if bright else holds_data
