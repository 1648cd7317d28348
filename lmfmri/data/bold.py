"""BOLD files: NIfTI images, and scans-by-channels matrices as text or `.npy`."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from lmfmri.data.tables import read_text, split_cells, to_number
from lmfmri.errors import InputError

_AFFINE_TOLERANCE_MM = 1e-3
_MISSING = {"", "na", "n/a", "#n/a"}


@dataclass(frozen=True)
class Grid:
    """Where channels lie: the shape and affine of a volume, or just their number."""

    shape: tuple[int, ...]
    affine: NDArray[np.float64] | None = None

    def matches(self, other: "Grid") -> bool:
        if self.affine is None or other.affine is None:
            return self.shape == other.shape
        close = np.allclose(self.affine, other.affine, rtol=0, atol=_AFFINE_TOLERANCE_MM)
        return self.shape == other.shape and close

    def __str__(self) -> str:
        if self.affine is None:
            return f"{self.shape[0]} channels"
        return (
            f"{' x '.join(map(str, self.shape))} voxels, affine {self.affine[:3].round(4).tolist()}"
        )


def is_image(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def inspect_bold(path: Path) -> tuple[int, Grid]:
    """Return a file's number of scans and its grid, from the header where it has one."""
    if not is_image(path):
        n_scans, n_channels = _read_matrix(path).shape
        return n_scans, Grid((n_channels,))
    image = _load_image(path)
    if image.ndim != 4:
        raise InputError(f"{path} has shape {image.shape}; BOLD must be a 4D image.")
    return image.shape[3], Grid(image.shape[:3], image.affine)


def read_mask(path: Path) -> tuple[NDArray[np.int64], Grid]:
    """Return the flat (Fortran-order) indices of a mask's voxels, and its grid."""
    image = _load_image(path)
    with _reading(path):
        values = np.asanyarray(image.dataobj)
    if values.ndim < 3 or values.size != np.prod(values.shape[:3]):
        raise InputError(f"{path} has shape {image.shape}; a mask must be a 3D image.")
    values = np.nan_to_num(values).ravel(order="F")
    inside = np.flatnonzero(values)
    if not inside.size:
        raise InputError(f"The mask {path} is empty.")
    if not np.allclose(values[inside], values[inside].round()):
        raise InputError(f"The mask {path} holds fractions. Threshold it to 0 and 1.")
    return inside, Grid(image.shape[:3], image.affine)


def read_bold(path: Path, channels: NDArray[np.int64]) -> NDArray[Any]:
    """Return (scans, channels). An image's channels are flat indices, as from `read_mask`."""
    if not is_image(path):
        return _read_matrix(path)[:, channels]
    image = _load_image(path)
    with _reading(path):
        # A volume at a time from one open file, so only the masked voxels are ever held.
        volumes = (image.dataobj[..., scan] for scan in range(image.shape[3]))
        return np.stack([volume.ravel(order="F")[channels] for volume in volumes])


def _load_image(path: Path) -> Any:
    with _reading(path):
        return nibabel.load(path, keep_file_open=True)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, zlib.error, nibabel.filebasedimages.ImageFileError) as e:
        raise InputError(f"{path} cannot be read: {e}") from None


def _read_matrix(path: Path) -> NDArray[Any]:
    if path.suffix.lower() != ".npy":
        return _read_text_matrix(path)
    with _reading(path):
        matrix: NDArray[Any] = np.load(path, mmap_mode="r")
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "iuf" or not matrix.size:
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}; expected scans x channels."
        )
    return matrix.reshape(len(matrix), -1)


def _read_text_matrix(path: Path) -> NDArray[np.float64]:
    lines = [
        (number, line)
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if re.search(r"\w", line) and not re.match(r"\s*#(?!N/A|[A-Z/0]+[!?])", line)
    ]
    sample = "\n".join(line.strip() for _, line in lines[len(lines) // 2 :][:50])
    separator = next((mark for mark in ";\t" if mark in sample), " ")
    # Commas separate channels unless something else does, as in "1,5 2,5".
    if separator == " " and "," in sample and not re.search(r"\d +[-+\d]", sample):
        separator = ","
    decimal_mark = "," if separator != "," and "." not in sample else "."

    rows: list[list[float | None]] = []
    index_column = False
    for number, line in lines:
        cells = split_cells(line, separator)
        row = [np.nan if c.lower() in _MISSING else to_number(c, decimal_mark) for c in cells]
        names = cells[not cells[0] :]
        counting = len(names) > 1 and names == [str(n) for n in range(len(names))]
        if not rows and (counting or (all(x is None or np.isnan(x) for x in row) and None in row)):
            index_column = not cells[0]  # pandas and R leave the row numbers without a heading
            continue
        if None in row:
            raise InputError(f"{path}, line {number}: {cells[row.index(None)]!r} is not a number.")
        if rows and len(row) != len(rows[0]):
            raise InputError(
                f"{path}, line {number}: {len(row)} values, where earlier rows have {len(rows[0])}."
            )
        rows.append(row)
    if not rows:
        raise InputError(f"{path} holds no rows of numbers.")
    ragged = all(line.rstrip().endswith(separator) for _, line in lines)  # each ends in a separator
    return np.array(rows, dtype=np.float64)[:, int(index_column) : -1 if ragged else None]
