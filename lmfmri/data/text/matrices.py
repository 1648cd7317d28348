"""Scans-by-channels matrices: as text, as a table, or as the one array of a binary file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.text.files import kind_of, read_text
from lmfmri.data.text.tables import (
    MISSING,
    ROW_READERS,
    Row,
    decimal_mark,
    is_index_heading,
    split_cells,
    to_number,
)
from lmfmri.errors import InputError

_FAR_SDS = 6  # a first row of whole numbers this far from the others holds labels


def read_matrix(path: Path) -> tuple[Any, list[str]]:
    """Return the matrix, unread if its format allows, and its columns' headings if it has them."""
    if kind_of(path) in ARRAY_READERS:
        return read_array(path), []
    if kind_of(path) in ROW_READERS:
        return _from_rows(path, list(ROW_READERS[kind_of(path)](path)))
    return _from_rows(path, _text_rows(path))


def read_array(path: Path) -> Any:
    """Return a binary file's only numeric array, or the one named "data"."""
    arrays = ARRAY_READERS[kind_of(path)](path)
    if len(arrays) > 1:
        arrays = {n: a for n, a in arrays.items() if a.dtype.kind in "iuf" and a.size > 1}
    if len(arrays) != 1 and "data" not in arrays:
        raise InputError(
            f"{path} holds the arrays {', '.join(arrays) or 'none'}. Save only the one of scans x "
            "channels, or name it data."
        )
    matrix = arrays["data"] if "data" in arrays else next(iter(arrays.values()))
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "iuf" or not matrix.size:
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}; expected scans x channels."
        )
    return matrix if matrix.ndim == 2 else np.reshape(matrix, (-1, 1))


def _read_npz(path: Path) -> dict[str, Any]:
    with np.load(path) as arrays:
        return dict(arrays)


def _read_hdf5(path: Path) -> dict[str, Any]:
    import h5py

    file, names = h5py.File(path), list[str]()
    file.visit(names.append)  # it follows no link to another file
    return {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def _read_mat(path: Path) -> dict[str, Any]:
    import h5py
    from scipy.io import loadmat

    if h5py.is_hdf5(path):  # version 7.3, which stores each array transposed
        return {n: a[()].T for n, a in _read_hdf5(path).items() if not n.startswith("#")}
    return {name: a for name, a in loadmat(path).items() if isinstance(a, np.ndarray)}


ARRAY_READERS: dict[str, Callable[[Path], dict[str, Any]]] = {
    ".npy": lambda path: {"data": np.load(path, mmap_mode="r")},
    ".npz": _read_npz,
    ".mat": _read_mat,
    **dict.fromkeys((".h5", ".hdf5", ".hf5"), _read_hdf5),
}


def _text_rows(path: Path) -> list[Row]:
    """Split the lines that are no comments. A line with nothing on it has no cells."""
    lines = [
        (number, line)
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if not re.match(r"\s*#(?!N/A|[A-Z/0]+[!?])|[-=_* ]{3,}$", line)
    ]
    filled = [line.strip() for _, line in lines if re.search(r"\w", line)]
    sample = "\n".join(filled[len(filled) // 2 :][:50])
    separator = next((mark for mark in ";\t" if mark in sample), " ")
    # Commas separate channels unless something else does, as in "1,5 2,5".
    if separator == " " and "," in sample and not re.search(r'\d +[-+\d]|^"[^"]*"$', sample, re.M):
        separator = ","
    rows = [(n, split_cells(line, separator) if line.strip(" ") else []) for n, line in lines]
    return [(n, cells) for n, cells in rows if cells]


def _from_rows(path: Path, rows: list[Row]) -> tuple[NDArray[np.float64], list[str]]:
    """Pass over titles and headings. A row of empty cells among the numbers is a missing scan."""
    while rows and not any(rows[-1][1]):
        rows.pop()
    header, start = list[str](), 0
    while start < len(rows) and _is_text(cells := rows[start][1], after_header=bool(header)):
        header, start = cells if any(cells[1:]) or len(cells) == 1 else [], start + 1
    if not (rows := rows[start:]):
        raise InputError(f"{path} holds no rows of numbers.")
    if len(rows) > 2 and rows[0][1][1:] and not rows[0][1][0] and _counts(rows[0][1][1:]):
        (_, header), *rows = rows
    width = len(next((cells for _, cells in rows if any(cells)), rows[0][1]))
    table = [cells if any(cells) else [""] * width for _, cells in rows]
    for (line, _), cells in zip(rows, table, strict=True):
        if len(cells) != width:
            raise InputError(
                f"{path}, line {line}: {len(cells)} values, where earlier rows have {width}."
            )
    # pandas and R write the row numbers without a heading, and some programs end each line early.
    first = int(len(header) == width > 1 and is_index_heading(header[0]))
    last = width - int(width > 1 and not any(cells[-1] for cells in table))
    header, table = header[first:last], [cells[first:last] for cells in table]
    matrix = _to_numbers(path, [line for line, _ in rows], table)
    if not header and _holds_labels(table, matrix):
        header, matrix = table[0], matrix[1:]
    named = len(set(header)) == len(header) == matrix.shape[1] and not _counts(header)
    return matrix, header if named else []


def _is_text(cells: list[str], *, after_header: bool) -> bool:
    """Whether a row is a title or headings. An empty one counts unless it follows the headings."""
    if not any(cells):
        return not after_header
    words = [cell for cell in cells if cell.lower() not in (*MISSING, "nan")]
    return bool(words) and all(to_number(cell, ",") is None for cell in words)


def _counts(cells: list[str]) -> bool:
    return cells == [str(n) for n in range(len(cells))]


def _to_numbers(path: Path, lines: list[int], table: list[list[str]]) -> NDArray[np.float64]:
    mark = decimal_mark(path, [cell for cells in table for cell in cells])
    rows = [[np.nan if c.lower() in MISSING else to_number(c, mark) for c in r] for r in table]
    for line, cells, row in zip(lines, table, rows, strict=True):
        if None in row:
            raise InputError(f"{path}, line {line}: {cells[row.index(None)]!r} is not a number.")
    return np.array(rows, dtype=np.float64)


def _holds_labels(table: list[list[str]], matrix: NDArray[np.float64]) -> bool:
    """Whether the first row is whole numbers that name the columns, as an atlas's labels do."""
    labels = table[0]
    if len(table) < 3 or not all(map(str.isdecimal, labels)) or len(set(labels)) < len(labels):
        return False
    counting = (matrix[0] - np.arange(len(labels)) == matrix[0, 0]).all() and matrix[0, 0] <= 1
    rest = np.nan_to_num(matrix[1:])
    is_far = np.median(abs(matrix[0] - np.median(rest, axis=0)) - _FAR_SDS * rest.std(axis=0)) > 0
    only_whole_row = not any(all(map(str.isdecimal, cells)) for cells in table[1:])
    # The fewer the columns, the likelier that a scan is whole numbers by chance.
    if len(labels) == 1:
        return bool(counting and (is_far or only_whole_row))
    return bool(counting or is_far or (only_whole_row and len(labels) > 2))
