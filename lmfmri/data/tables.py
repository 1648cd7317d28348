"""Text files and tables, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.errors import InputError

MAX_TEXT_BYTES = 500_000_000
MISSING = {"", "na", "n/a", "#n/a"}
MISSING_NUMBER = {*MISSING, "nan"}
_HEADER_WITHIN_LINES = 50

type Row = tuple[int, list[str]]


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows Latin text, with line ends as "\\n"."""
    from bs4.dammit import UnicodeDammit

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the {MAX_TEXT_BYTES // 10**6} MB limit for text.")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file, as text, with the line that each row came from."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]
    headings: dict[str, str]

    def take(self, rows: Sequence[int]) -> Table:
        columns = {name: [cells[i] for i in rows] for name, cells in self.columns.items()}
        return Table(self.path, columns, [self.lines[i] for i in rows], self.headings)

    def numbers(self, name: str, *, missing: bool = False) -> NDArray[np.float64]:
        """Parse finite numbers, with decimal points or commas. With `missing`, gaps are NaN."""
        cells = self.columns[name]
        mark = "." if any("." in cell for cell in cells) else ","
        values = np.array([to_number(cell, mark) for cell in cells], dtype=np.float64)
        for row in np.flatnonzero(~np.isfinite(values)):
            if not (missing and cells[row].casefold() in MISSING_NUMBER):
                raise InputError(
                    f"{self.path}, line {self.lines[row]}: {self.headings[name]} is "
                    f"{cells[row]!r}, not a number."
                )
        return values


def to_number(cell: str, decimal_mark: str) -> float | None:
    try:
        return float(cell.replace(decimal_mark, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def read_table(
    path: Path, names: Mapping[str, Sequence[str]], required: Sequence[str], unit: str = "(?!)"
) -> Table:
    """Read a delimited or Parquet table.

    `names` gives each wanted column's accepted headings, best first. Case and spacing are ignored,
    as is an ending that matches the pattern `unit`. The header is the first line that holds all
    `required` columns under some separator, so title rows are passed over.
    """
    if path.suffix.lower() == ".parquet":
        readings = [_parquet_rows(path)]
    else:
        text = read_text(path)
        readings = [_delimited_rows(text, separator) for separator in "\t;,| "]
    nearest: tuple[int, list[str], Sequence[str]] = (0, [], required)
    for rows in readings:
        for line, header in rows:
            found = _find_columns(header, names, unit)
            if not (lacking := [name for name in required if name not in found]):
                body = [(n, row) for n, row in rows if any(row) and row != header]
                return _to_table(path, header, found, body)
            if len(found) > nearest[0]:
                nearest = (len(found), header, lacking)
            if line > _HEADER_WITHIN_LINES:
                break
    _, header, absent = nearest
    seen = f" Its headings seem to be {', '.join(header[:100])}." if header else ""
    wanted = ", ".join(names[name][0] for name in absent)
    raise InputError(f"{path} has no header row with the columns {wanted}.{seen}")


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    yield 0, table.column_names
    for number, row in enumerate(zip(*table.to_pydict().values(), strict=True), 1):
        yield number, ["" if cell is None else str(cell).strip() for cell in row]


def _delimited_rows(text: str, separator: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text), 1):
        yield number, split_cells(line.rstrip("\n"), separator)


def split_cells(line: str, separator: str) -> list[str]:
    """Parse a line by itself, so that a lone quotation mark is a token and swallows nothing."""
    if separator != " " and '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    line = line.strip().replace("\t", " ") if separator == " " else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split(None if separator == " " else separator)
    return [cell.strip() for cell in cells]


def _find_columns(
    header: list[str], names: Mapping[str, Sequence[str]], unit: str
) -> dict[str, list[int]]:
    """Return where each name's best heading is, which may be in several places."""

    def plain(heading: str) -> str:
        return re.sub(rf"[\W_]+({unit})\W*$|[\W_]", "", heading.casefold())

    cells = list(map(plain, header))
    found = {
        name: next(([n for n, c in enumerate(cells) if c == h] for h in keys if h in cells), [])
        for name, keys in ((name, map(plain, each)) for name, each in names.items())
    }
    return {name: places for name, places in found.items() if places}


def _to_table(path: Path, header: list[str], found: dict[str, list[int]], body: list[Row]) -> Table:
    for index, *others in found.values():
        if others:
            raise InputError(f"{path} has more than one column named {header[index]!r}.")
    for (line, row), (_, following) in pairwise(body):
        if re.fullmatch(r'"[^"]+', row[-1]) and min(len(row), len(following)) < len(header):
            raise InputError(f"{path}, line {line}: a cell holds a line break. Remove it.")
    for line, row in body:
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} headings. "
                "Put quotation marks around a cell that holds the separator."
            )
    columns = {
        name: [row[index] if index < len(row) else "" for _, row in body]
        for name, (index,) in found.items()
    }
    headings = {name: header[index] for name, (index,) in found.items()}
    return Table(path, columns, [line for line, _ in body], headings)
