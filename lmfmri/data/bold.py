"""BOLD files and masks: NIfTI, FreeSurfer, GIFTI, CIFTI and plain matrices."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from lmfmri.data.files import kind_of, reading
from lmfmri.data.grid import Grid, cifti_grid
from lmfmri.data.matrices import ARRAY_READERS, read_matrix
from lmfmri.data.resampling import read_resampled, resample_labels
from lmfmri.errors import InputError

_IMAGES = (".nii", ".mgz", ".mgh")
_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6, "unknown": 1.0}
_LEAST_VERTICES = 600


def companions(path: Path) -> list[Path]:
    """Return the files that make one recording: a left hemisphere brings its right one."""
    right = path.with_name(path.name.replace("hemi-L", "hemi-R"))
    return [path, right] if path.suffix == ".gii" and right != path and right.is_file() else [path]


def inspect_bold(path: Path) -> tuple[int, Grid]:
    """Return a file's number of scans and its grid, from the header where it has one."""
    with reading(path):
        series, grid = _open(path)
        if grid.kind != "volume":
            return series.shape[0], grid
    if series.ndim != 4:
        raise InputError(f"{path} has shape {series.shape}; BOLD must be a 4D image.")
    return int(series.shape[3]), grid


def header_tr(path: Path) -> float | None:
    """Return the TR in an image's header, unless it is 0 or 1, which programs write for none."""
    if kind_of(path) not in _IMAGES:
        return None
    with reading(path):
        image: Any = nibabel.load(path)
    if isinstance(image, nibabel.Cifti2Image):
        step, scale = getattr(image.header.get_axis(0), "step", 0), 1.0
    elif isinstance(image, nibabel.MGHImage):
        step, scale = image.header["tr"], 1e-3
    else:
        step, scale = image.header["pixdim"][4], _SECONDS.get(image.header.get_xyzt_units()[1], 0)
    seconds = float(step) * scale
    if step in (0, 1) or not seconds > 0:
        return None
    return seconds / 1000 if seconds > 100 else seconds  # milliseconds, under a wrong unit


def is_text_matrix(path: Path) -> bool:
    return kind_of(path) not in (*_IMAGES, ".gii", *ARRAY_READERS)


def read_bold(
    path: Path, channels: NDArray[np.int64], target: Grid | None = None, n_scans: int | None = None
) -> NDArray[Any]:
    """Return the first `n_scans` x `channels`. A volume that is not on `target` is resampled."""
    with reading(path):
        series, grid = _open(path)
        if grid.kind != "volume":
            return np.asarray(series[:n_scans])[:, channels]
        # A volume at a time from one open file, so only the masked voxels are ever held.
        volumes = (series[..., scan] for scan in range(series.shape[3])[:n_scans])
        if target is None or grid.matches(target):
            return np.stack([volume.ravel(order="F")[channels] for volume in volumes])
        return read_resampled(volumes, grid, target, channels)


def read_labels(path: Path, target: Grid | None = None) -> tuple[NDArray[np.int64], Grid]:
    """Return a mask's or an atlas's whole number per channel, and its grid.

    A volume is moved onto `target`, if that is given, by nearest neighbour.
    """
    with reading(path):
        series, grid = _open(path)
        values = np.nan_to_num(np.asarray(series))
    if grid.kind == "matrix":
        grid = Grid("matrix", (values.size,))
    if values.size != grid.size:
        raise InputError(f"{path} has shape {values.shape}; a mask must be a single map.")
    if not np.allclose(values, values.round(), atol=1e-3):
        raise InputError(f"The mask {path} holds fractions. Threshold it to 0 and 1.")
    labels = values.round().astype(np.int32).ravel(order="F")
    if target is not None and not grid.matches(target):
        if grid.kind != "volume" or target.kind != "volume":
            raise InputError(f"{path} has {grid}, but the study has {target}. They must agree.")
        labels, grid = resample_labels(labels, grid, target), target
    if not labels.any():
        raise InputError(f"The mask {path} is empty.")
    return labels.astype(np.int64), grid


def _open(path: Path) -> tuple[Any, Grid]:
    """Return (x, y, z, scans) or else (scans, channels), lazily if possible, and the grid."""
    if path.suffix.lower() == ".gii":
        sides = [np.atleast_2d(_gifti_series(file)) for file in companions(path)]
        letters = "LR" if sides[1:] else next((s for s in "LR" if f"hemi-{s}" in path.name), "?")
        return np.hstack(sides), Grid("gifti", tuple(s.shape[1] for s in sides), layout=letters)
    if kind_of(path) not in _IMAGES:
        matrix, headings = read_matrix(path)
        return matrix, Grid("matrix", matrix.shape[1:], layout="\n".join(headings))
    image: Any = nibabel.load(path, keep_file_open=True)
    if not isinstance(image, nibabel.Cifti2Image):
        shape = tuple(map(int, image.shape))
        if shape[1:3] == (1, 1) and shape[0] >= _LEAST_VERTICES:  # FreeSurfer's form of a surface
            return np.asarray(image.dataobj).reshape(shape[0], -1).T, Grid("matrix", shape[:1])
        series = image.dataobj
        if len(shape) == 5 and shape[3] == 1:  # AFNI puts time fifth
            series = series.reshape((*shape[:3], shape[4]))
        return series, Grid("volume", shape[:3], image.affine)
    models = image.header.get_axis(1)
    if not isinstance(models, nibabel.cifti2.BrainModelAxis):  # parcels
        return image.get_fdata(dtype=np.float32), Grid("matrix", image.shape[1:])
    return image.dataobj, cifti_grid(models)


def _gifti_series(path: Path) -> NDArray[Any]:
    """Return (scans, vertices), whether the file has an array per scan or one for all."""
    image: Any = nibabel.load(path)
    return np.column_stack([array.data for array in image.darrays]).T
