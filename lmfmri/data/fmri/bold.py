"""BOLD files and masks, in any of the `FORMATS`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lmfmri.arrays import AnyArray, Indices
from lmfmri.data.fmri.images import image_tr, open_gifti, open_image
from lmfmri.data.fmri.resampling import read_resampled, resample_labels
from lmfmri.data.space import Space
from lmfmri.data.text.files import kind_of, reading
from lmfmri.data.text.matrices import ARRAY_READERS, read_matrix
from lmfmri.errors import InputError


def open_matrix(path: Path) -> tuple[Any, Space]:
    matrix, headings = read_matrix(path)
    return matrix, Space("matrix", matrix.shape[1:], layout="\n".join(headings))


# By a file's ending, what opens it; any other is read as a table. Each function returns the data,
# unread if it can be, as (x, y, z, scans) for a volume and else (scans, channels); and their space.
FORMATS: dict[str, Callable[[Path], tuple[Any, Space]]] = {
    ".nii": open_image,
    ".mgz": open_image,
    ".mgh": open_image,
    ".gii": open_gifti,
    **dict.fromkeys(ARRAY_READERS, open_matrix),
}


def inspect_bold(path: Path) -> tuple[int, Space]:
    """Return a file's number of scans and its grid, from the header where it has one."""
    with reading(path):
        series, space = _open(path)
        if space.kind != "volume":
            return series.shape[0], space
    if series.ndim != 4:
        raise InputError(f"{path} has shape {series.shape}; BOLD must be a 4D image.")
    return int(series.shape[3]), space


def header_tr(path: Path) -> float | None:
    with reading(path):
        return image_tr(path) if FORMATS.get(kind_of(path)) is open_image else None


def is_text_matrix(path: Path) -> bool:
    return kind_of(path) not in FORMATS


def read_bold(
    path: Path, channels: Indices, target: Space | None = None, n_scans: int | None = None
) -> AnyArray:
    """Return the first `n_scans` x `channels`. A volume that is not on `target` is resampled."""
    with reading(path):
        series, space = _open(path)
        if space.kind != "volume":
            return np.asarray(series[:n_scans])[:, channels]
        # A volume at a time from one open file, so only the masked voxels are ever held.
        volumes = (series[..., scan] for scan in range(series.shape[3])[:n_scans])
        if target is None or space.matches(target):
            return np.stack([volume.ravel(order="F")[channels] for volume in volumes])
        return read_resampled(volumes, space, target, channels)


def read_labels(path: Path, target: Space | None = None) -> tuple[Indices, Space]:
    """Return a mask's or an atlas's whole number per channel, and its grid.

    A volume is moved onto `target`, if that is given, by nearest neighbour.
    """
    with reading(path):
        series, space = _open(path)
        values = np.nan_to_num(np.asarray(series))
    if space.kind == "matrix":
        space = Space("matrix", (values.size,))
    if values.size != space.size:
        raise InputError(f"{path} has shape {values.shape}; a mask must be a single map.")
    if not np.allclose(values, values.round(), atol=1e-3):
        raise InputError(f"The mask {path} holds fractions. Threshold it to 0 and 1.")
    labels = values.round().astype(np.int32).ravel(order="F")
    if target is not None and not space.matches(target):
        if space.kind != "volume" or target.kind != "volume":
            raise InputError(f"{path} has {space}, but the study has {target}. They must agree.")
        labels, space = resample_labels(labels, space, target), target
    if not labels.any():
        raise InputError(f"The mask {path} is empty.")
    return labels.astype(np.int64), space


def _open(path: Path) -> tuple[Any, Space]:
    return FORMATS.get(kind_of(path), open_matrix)(path)
