"""Scans-by-channels matrices, as text or `.npy`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.tables import MISSING, read_text, split_cells, to_number
from lmfmri.errors import InputError


def read_matrix(path: Path) -> tuple[NDArray[Any], list[str]]:
    """Return the matrix, and its columns' headings if it has them."""
    return (read_array(path), []) if path.suffix.lower() == ".npy" else _read_text_matrix(path)


def read_array(path: Path) -> NDArray[Any]:
    matrix: NDArray[Any] = np.load(path, mmap_mode="r")
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "iuf" or not matrix.size:
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}; expected scans x channels."
        )
    return matrix.reshape(len(matrix), -1)


def _read_text_matrix(path: Path) -> tuple[NDArray[np.float64], list[str]]:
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
    index_column, headings = False, []
    for number, line in lines:
        cells = split_cells(line, separator)
        row = [np.nan if c.lower() in MISSING else to_number(c, decimal_mark) for c in cells]
        names = cells[not cells[0] :]
        counting = len(names) > 1 and names == [str(n) for n in range(len(names))]
        if not rows and (counting or (all(x is None or np.isnan(x) for x in row) and None in row)):
            index_column = not cells[0]  # pandas and R leave the row numbers without a heading
            headings = [] if counting else [name for name in names if name]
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
    matrix = np.array(rows, dtype=np.float64)[:, int(index_column) : -1 if ragged else None]
    return matrix, headings if len(set(headings)) == matrix.shape[1] == len(headings) else []
