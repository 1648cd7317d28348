"""The formats that nibabel reads: NIfTI, FreeSurfer, CIFTI and GIFTI."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from lmfmri.arrays import AnyArray
from lmfmri.data.space import Space, cifti_space

_SECONDS = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6, "unknown": 1.0}
_LEAST_VERTICES = 600


def open_image(path: Path) -> tuple[Any, Space]:
    image: Any = nibabel.load(path, keep_file_open=True)
    if not isinstance(image, nibabel.Cifti2Image):
        shape = tuple(map(int, image.shape))
        if shape[1:3] == (1, 1) and shape[0] >= _LEAST_VERTICES:  # FreeSurfer's form of a surface
            return np.asarray(image.dataobj).reshape(shape[0], -1).T, Space("matrix", shape[:1])
        series = image.dataobj
        if len(shape) == 5 and shape[3] == 1:  # AFNI puts time fifth
            series = series.reshape((*shape[:3], shape[4]))
        return series, Space("volume", shape[:3], image.affine)
    models = image.header.get_axis(1)
    if not isinstance(models, nibabel.cifti2.BrainModelAxis):  # parcels
        return image.get_fdata(dtype=np.float32), Space("matrix", image.shape[1:])
    return image.dataobj, cifti_space(models)


def open_gifti(path: Path) -> tuple[Any, Space]:
    sides = [np.atleast_2d(_gifti_series(file)) for file in companions(path)]
    letters = "LR" if sides[1:] else next((s for s in "LR" if f"hemi-{s}" in path.name), "?")
    return np.hstack(sides), Space("gifti", tuple(s.shape[1] for s in sides), layout=letters)


def companions(path: Path) -> list[Path]:
    """Return the files that make one recording: a left hemisphere brings its right one."""
    right = path.with_name(path.name.replace("hemi-L", "hemi-R"))
    return [path, right] if path.suffix == ".gii" and right != path and right.is_file() else [path]


def image_tr(path: Path) -> float | None:
    """Return the TR in an image's header, unless it is 0 or 1, which programs write for none."""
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


def _gifti_series(path: Path) -> AnyArray:
    """Return (scans, vertices), whether the file has an array per scan or one for all."""
    image: Any = nibabel.load(path)
    return np.column_stack([array.data for array in image.darrays]).T
