"""Where channels lie: in a volume, on a surface, at sensors and latencies, or nowhere."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import nibabel
import numpy as np
from nibabel import cifti2, gifti
from numpy.typing import NDArray

from lmfmri.arrays import AnyArray, Indices
from lmfmri.drafts import replacing

_AFFINE_TOLERANCE_MM = 1e-3
_HEMISPHERES = {"L": "CortexLeft", "R": "CortexRight"}


@dataclass(frozen=True)
class Space:
    """The layout of a recording's channels. A volume's are its voxels in Fortran order.

    A GIFTI space's `shape` has the vertices of each hemisphere, left first, and its `layout` their
    letters. A CIFTI space's `layout` is the XML of its brain models, and a matrix's has its
    headings, one a line. Epochs have the `shape` (sensors, latencies), in Fortran order too.
    """

    kind: Literal["volume", "gifti", "cifti", "matrix", "epochs"]
    shape: tuple[int, ...]
    affine: NDArray[np.float64] | None = None
    layout: str = ""

    @property
    def size(self) -> int:
        return sum(self.shape) if self.kind == "gifti" else math.prod(self.shape)

    @property
    def headings(self) -> list[str]:
        return self.layout.split("\n") if self.kind == "matrix" and self.layout else []

    @property
    def has_images(self) -> bool:
        return self.kind not in ("matrix", "epochs")

    @property
    def sensors(self) -> dict[str, list[float] | None]:
        """For epochs: by name, where each is on a flat map of the head, if that is known."""
        return dict(json.loads(self.layout)["sensors"])

    @property
    def latencies(self) -> list[float]:
        return list(json.loads(self.layout)["latencies"])

    def matches(self, other: Space) -> bool:
        if (self.kind, self.shape) != (other.kind, other.shape):
            return False
        if self.affine is None or other.affine is None:
            return self.kind == "matrix" or self.layout == other.layout
        return np.allclose(self.affine, other.affine, rtol=0, atol=_AFFINE_TOLERANCE_MM)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which is also part of subjects' keys."""
        affine = None if self.affine is None else self.affine.tolist()
        return {"kind": self.kind, "shape": self.shape, "affine": affine, "layout": self.layout}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Space:
        affine = None if fields["affine"] is None else np.array(fields["affine"])
        return cls(fields["kind"], tuple(fields["shape"]), affine, fields["layout"])

    def spread(self, channels: Indices, values: AnyArray) -> NDArray[np.float32]:
        """Place (channels, ...) values on the whole grid, with NaN elsewhere."""
        whole = np.full((self.size, *values.shape[1:]), np.nan, dtype=np.float32)
        whole[channels] = values
        return (
            whole.reshape(*self.shape, *values.shape[1:], order="F")
            if self.kind in ("volume", "epochs")
            else whole
        )

    def __str__(self) -> str:
        if self.affine is None:
            return f"{self.size} {self.kind} channels"
        size = " x ".join(map(str, self.shape))
        return f"{size} voxels, affine {self.affine[:3].round(4).tolist()}"


def epochs_space(sensors: dict[str, list[float] | None], latencies: tuple[float, ...]) -> Space:
    layout = json.dumps({"sensors": sensors, "latencies": latencies})
    return Space("epochs", (len(sensors), len(latencies)), layout=layout)


def cifti_space(models: Any) -> Space:
    header = cifti2.Cifti2Header.from_axes((cifti2.ScalarAxis([""]), models))
    return Space("cifti", (len(models),), layout=header.to_xml().decode())


def write_image(
    stem: Path,
    space: Space,
    channels: Indices,
    values: AnyArray,
    description: str,
    tr: float | None = None,
) -> list[Path]:
    """Write the files of `make_images`, each as `stem` with its ending, and return them."""
    paths = []
    for ending, image in make_images(space, channels, values, description, tr).items():
        paths.append(stem.with_name(stem.name + ending))
        with replacing(paths[-1]) as draft:
            image.to_filename(draft)
    return paths


def make_images(
    space: Space, channels: Indices, values: AnyArray, description: str, tr: float | None = None
) -> dict[str, Any]:
    """Put (channels,) or (maps, channels) into the space's format; with `tr`, as a time series.

    Returns nibabel images by their files' ending: one, one per hemisphere, or none for a matrix.
    """
    whole = space.spread(channels, values.T)
    images: dict[str, Any] = {}
    if space.kind == "volume":
        image = images[".nii.gz"] = nibabel.Nifti1Image(whole, space.affine)
        image.header.set_xyzt_units("mm", "sec")
        image.header["descrip"], image.header["pixdim"][4] = description.encode()[:79], tr or 1
    elif space.kind == "gifti":
        for side, part in zip(space.layout, np.split(whole, space.shape[:-1]), strict=True):
            intent = "NIFTI_INTENT_TIME_SERIES" if tr else "NIFTI_INTENT_NONE"
            arrays = [gifti.GiftiDataArray(row, intent) for row in np.atleast_2d(part.T)]
            meta = {"Description": description}
            if side in _HEMISPHERES:
                meta["AnatomicalStructurePrimary"] = _HEMISPHERES[side]
            ending = f"_hemi-{side}.func.gii" if side in _HEMISPHERES else ".func.gii"
            images[ending] = gifti.GiftiImage(darrays=arrays, meta=gifti.GiftiMetaData(meta))
    elif space.kind == "cifti":
        rows = np.atleast_2d(whole.T)
        models = cifti2.Cifti2Extension.from_bytes(space.layout.encode()).get_object().get_axis(1)
        axis = (
            cifti2.SeriesAxis(0, tr, len(rows))
            if tr
            else cifti2.ScalarAxis([description] * len(rows))
        )
        image = images[".dtseries.nii" if tr else ".dscalar.nii"] = cifti2.Cifti2Image(
            rows, (axis, models)
        )
        image.nifti_header.set_intent("ConnDenseSeries" if tr else "ConnDenseScalar")
    return images
