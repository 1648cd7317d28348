"""Volumes moved to another grid, with the values of nilearn's `resample_img`."""

import warnings
from collections.abc import Iterable
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import AnyArray, Indices
from lmfmri.data.space import Space

_NEGLIGIBLE = 1e-9


def space_at(source: Space, voxel_mm: float) -> Space:
    """Return the upright grid of that voxel size around a source, as nilearn chooses it."""
    image = _resample(
        np.zeros(source.shape, np.int8), source, voxel_mm * np.eye(3), None, "nearest"
    )
    return Space("volume", image.shape, image.affine)


def resample_labels(labels: NDArray[np.int32], source: Space, target: Space) -> NDArray[np.int32]:
    volume = labels.reshape(source.shape, order="F")
    image = _resample(volume, source, target.affine, target.shape, "nearest")
    return np.asarray(image.dataobj).ravel(order="F")


def read_resampled(
    volumes: Iterable[AnyArray], source: Space, target: Space, channels: Indices
) -> NDArray[np.float32]:
    """Return (scans, channels) of the target grid by cubic spline, clipped to the data's range.

    Where the grids' axes are parallel the spline is one small matrix per axis, the same for every
    scan. Other grids, and volumes with missing values, go through nilearn.
    """
    matrices = _axis_matrices(source, target)
    rows, low, high = [], 0.0, 0.0
    for stored in volumes:
        volume = stored.astype(np.float32, copy=False)
        extremes = np.array([volume.min(), volume.max()])
        if matrices is not None and np.isfinite(extremes).all():
            x, y, z = matrices
            planes = (z @ volume.T.reshape(source.shape[2], -1)).reshape(
                len(z), source.shape[1], -1
            )
            moved = (y @ planes @ x.T).ravel()
        else:
            extremes = np.append(volume[np.isfinite(volume)], 0)
            image = _resample(volume, source, target.affine, target.shape, "continuous")
            moved = np.asarray(image.dataobj).ravel(order="F")
        rows.append(moved[channels])
        low, high = min(low, float(extremes.min())), max(high, float(extremes.max()))
    return np.stack(rows).clip(low, high)


def _axis_matrices(source: Space, target: Space) -> list[NDArray[np.float32]] | None:
    from scipy import ndimage

    transform = np.linalg.inv(np.asarray(source.affine)) @ np.asarray(target.affine)
    steps = np.diag(transform)[:3]
    if np.abs(transform[:3, :3] - np.diag(steps)).max() > _NEGLIGIBLE:
        return None
    matrices = []
    for size, new_size, step, start in zip(
        source.shape, target.shape, steps, transform[:3, 3], strict=True
    ):
        positions = [start + step * np.arange(new_size)]
        matrix = np.column_stack(
            [ndimage.map_coordinates(unit, positions) for unit in np.eye(size)]
        )
        # Rounding dust would make an empty voxel look as if it varied.
        matrices.append(np.where(np.abs(matrix) < _NEGLIGIBLE, 0, matrix).astype(np.float32))
    return matrices


def _resample(volume: AnyArray, source: Space, affine: Any, shape: Any, method: str) -> Any:
    from nilearn.image import resample_img

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "NaNs or infinite values are present")
        return resample_img(
            nibabel.Nifti1Image(volume, source.affine), affine, shape, method, clip=False
        )
