"""The space and channels of a study's files: one for all subjects, or each subject's own."""

from pathlib import Path

import numpy as np

from lmfmri.arrays import Indices
from lmfmri.data import study_checks as checks
from lmfmri.data.fmri.bold import read_labels
from lmfmri.data.fmri.resampling import space_at
from lmfmri.data.patterns import fill
from lmfmri.data.space import Space
from lmfmri.data.study_file import StudyFile, locate
from lmfmri.errors import InputError

type Grid = tuple[Space, Indices]  # a space, and the channels of it that are analysed


def find_grids(
    path: Path, entry: StudyFile, spaces: dict[str, dict[Path, Space]]
) -> dict[str, Grid]:
    """Return each subject's grid, from the spaces of its files."""
    if entry.space == "subject":
        masks = {name: entry.mask and fill(entry.mask, {"subject": name}) for name in spaces}
        return {name: _common_grid(path, entry, masks[name], own) for name, own in spaces.items()}
    of_all = {file: space for own in spaces.values() for file, space in own.items()}
    return dict.fromkeys(spaces, _common_grid(path, entry, entry.mask, of_all))


def read_regions(path: Path, entry: StudyFile, space: Space) -> dict[str, Indices]:
    regions = {
        name: np.flatnonzero(read_labels(locate(path, file), space)[0])
        for name, file in entry.regions.items()
    }
    if entry.atlas is not None:
        labels = read_labels(locate(path, entry.atlas), space)[0]
        for label in np.unique(labels[labels != 0]).tolist():
            name = entry.atlas_names.get(label, f"label {label}")
            regions[name] = np.union1d(
                regions.get(name, labels[:0]), np.flatnonzero(labels == label)
            )
    return regions


def _common_grid(
    path: Path, entry: StudyFile, mask_name: str | None, spaces: dict[Path, Space]
) -> Grid:
    checks.check_headings(spaces)
    reference, space = next(iter(spaces.items()))
    mask = None if mask_name is None else locate(path, mask_name)
    if mask is not None:
        reference, space = mask, read_labels(mask)[1]
    if entry.resample is not None:
        if space.affine is None or any(other.kind != "volume" for other in spaces.values()):
            raise InputError(f"{path}: only NIfTI volumes can be resampled.")
        # A mask of the right voxel size gives the grid.
        if not np.allclose(np.linalg.norm(space.affine[:3, :3], axis=0), entry.resample, atol=1e-3):
            space = space_at(space, entry.resample)
    for file, other in spaces.items():
        if entry.resample is None and not space.matches(other):
            volumes = space.kind == other.kind == "volume"
            remedy = " If they share a space, set `resample:`." if volumes else ""
            if entry.space == "shared":
                remedy += " If each subject has its own, set `space: subject`."
            raise InputError(f"{file} has {other}, but {reference} has {space}.{remedy}")
    if mask is None:
        return space, np.arange(space.size)
    return space, np.flatnonzero(read_labels(mask, space)[0])
