"""Tables, as people and spreadsheets save them: delimited text, Excel workbooks and Parquet."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.text.files import kind_of, read_text, reading
from lmfmri.errors import InputError

MISSING = {"", "na", "n/a", "#n/a"}
MISSING_NUMBER = {*MISSING, "nan"}
_HEADER_WITHIN_LINES = 50
_TOTALS = {"total", "totals", "sum", "mean", "average"}

type Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file, as text, with the line that each row came from."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]
    headings: dict[str, str]
    row_name: str = "line"

    def place(self, row: int) -> str:
        return f"{self.path}, {self.row_name} {self.lines[row]}"

    def take(self, rows: Sequence[int]) -> Table:
        columns = {name: [cells[i] for i in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=[self.lines[i] for i in rows])

    def numbers(self, name: str, *, missing: bool = False) -> NDArray[np.float64]:
        """Parse finite numbers, with decimal points or commas. With `missing`, gaps are NaN."""
        cells = self.columns[name]
        mark = decimal_mark(self.path, cells)
        values = np.array([to_number(cell, mark) for cell in cells], dtype=np.float64)
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            if not (missing and cells[row].casefold() in MISSING_NUMBER):
                raise InputError(
                    f"{self.place(row)}: {self.headings[name]} is {cells[row]!r}, not a number."
                )
        return values


def decimal_mark(path: Path, cells: list[str]) -> str:
    """Return the mark that these numbers use. Refuse one that may be a thousands separator."""
    mark = "." if any("." in cell for cell in cells) else ","
    thousands = re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+")
    if all(thousands.fullmatch(cell) for cell in cells if mark in cell):
        marked = [cell for cell in cells if mark in cell]
        # Read as decimals, those would be far smaller than the numbers that have no mark.
        largest = max((int(cell) for cell in cells if re.fullmatch(r"\d{1,3}", cell)), default=0)
        least = min((abs(int(cell.partition(mark)[0])) for cell in marked), default=largest)
        if marked and largest > (0 if mark == "," else 50 * least + 50):
            name = "comma" if mark == "," else "point"
            raise InputError(
                f"{path}: the {name} in {marked[0]!r} may mark thousands or decimals. Save the "
                "numbers without a thousands separator, or all with their decimals."
            )
    return mark


def is_index_heading(heading: str) -> bool:
    """Whether this is what pandas or R calls the row numbers that it has written out."""
    return bool(re.fullmatch(r"|index|level_0|unnamed: \d+|__index_level_\d+__", heading.lower()))


def to_number(cell: str, mark: str) -> float | None:
    try:
        return float(cell.replace(mark, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def read_table(
    path: Path,
    names: Mapping[str, Sequence[str]],
    required: Sequence[str],
    unit: str = "(?!)",
    *,
    patterns: Sequence[str] = (),
) -> Table:
    """Read a table's wanted columns.

    `names` gives each wanted column's accepted headings, best first. Case and spacing are ignored,
    as is an ending that matches the pattern `unit`. The header is the first line that holds all
    `required` columns under some separator, so title rows are passed over. Columns that match
    one of the `patterns`, in which * stands for any text, are added under their own headings.
    """
    if kind_of(path) in ROW_READERS:
        readings = [ROW_READERS[kind_of(path)](path)]
    else:
        text = read_text(path)
        readings = [_delimited_rows(text, separator) for separator in "\t;,| "]
    nearest: tuple[int, list[str], Sequence[str]] = (0, [], required)
    for rows in readings:
        for line, header in rows:
            found = _find_columns(header, names, unit)
            if not (lacking := [name for name in required if name not in found]):
                taken = {places[0] for places in found.values()}
                for index, heading in enumerate(header):
                    fits = any(fnmatchcase(heading.lower(), each.lower()) for each in patterns)
                    if fits and index not in taken:
                        found.setdefault(heading, []).append(index)
                body = [(n, row) for n, row in rows if any(row) and row != header]
                return _to_table(path, header, found, _without_total(body))
            if len(found) > nearest[0]:
                nearest = (len(found), header, lacking)
            if line > _HEADER_WITHIN_LINES:
                break
    _, header, absent = nearest
    seen = f" Its headings seem to be {', '.join(header[:100])}." if header else ""
    wanted = ", ".join(names[name][0] for name in absent)
    raise InputError(f"{path} has no header row with the columns {wanted}.{seen}")


def _without_total(rows: list[Row]) -> list[Row]:
    """Leave out a spreadsheet's last row, if it is labelled as sums or means and holds those."""
    if len(rows) < 4 or _TOTALS.isdisjoint(cell.casefold() for cell in rows[-1][1]):
        return rows
    columns = zip_longest(*(cells for _, cells in rows), fillvalue="")
    values = np.array([[to_number(cell, ",") for cell in each] for each in columns], dtype=float)
    if not (values := values[np.isfinite(values[:, -1])]).size:
        return rows
    above, last = np.ma.masked_invalid(values[:, :-1]), values[:, -1]
    totals = (each.filled(np.nan) for each in (above.sum(axis=1), above.mean(axis=1)))
    return rows[:-1] if any(np.allclose(each, last, 1e-4, 0.01) for each in totals) else rows


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    with reading(path):
        table = pyarrow.parquet.read_table(path)
    yield 0, table.column_names
    for number, row in enumerate(zip(*table.to_pydict().values(), strict=True), 1):
        yield number, ["" if cell is None else str(cell).strip() for cell in row]


def _workbook_rows(path: Path) -> Iterator[Row]:
    import openpyxl

    with reading(path):
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        sheets = {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in book.worksheets}
        book.close()
    filled = [name for name, rows in sheets.items() if any(map(any, rows))]
    if len(filled) > 1:
        raise InputError(f"{path} has the sheets {', '.join(filled)}. Save the one that is meant.")
    for number, row in enumerate(sheets[filled[0]] if filled else [], 1):
        texts = (str(cell).upper() if isinstance(cell, bool) else cell for cell in row)
        yield number, ["" if cell is None else str(cell).strip() for cell in texts]


# The formats that are not text, by their ending.
ROW_READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    ".parquet": _parquet_rows,
    ".xlsx": _workbook_rows,
}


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
        """A mark between two digits counts: opt-1.3b is not opt-13b."""
        kept = re.sub(r"(?<=\d)[\W_]+(?=\d)", "point", heading.casefold())
        return re.sub(rf"[\W_]+({unit})\W*$|[\W_]", "", kept)

    places: dict[str, list[int]] = {}
    for index, cell in enumerate(header):
        places.setdefault(plain(cell), []).append(index)
    found = {}
    for name, headings in names.items():
        if heading := next((each for each in headings if plain(each) in places), None):
            alike = places[plain(heading)]
            # Of gpt2 and gpt-2, the one that is spelt as it was asked for is meant.
            found[name] = [n for n in alike if header[n].casefold() == heading.casefold()] or alike
    return found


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
