"""The user's own features of one run, from Parquet or an array: a row per word, or per time."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import AnyArray
from lmfmri.data.stimulus.story import plain_words
from lmfmri.data.stimulus.timings import Timings
from lmfmri.data.text.files import kind_of, reading
from lmfmri.data.text.matrices import ARRAY_READERS, read_array
from lmfmri.data.text.tables import is_index_heading
from lmfmri.errors import InputError

MAX_VALUES = 10**9
_NOT_FEATURES = {"word", "time", "onset", "offset", "duration"}
# Beyond this many times the words' span, the times are hardly seconds of this run.
_MAX_SPAN_RATIO = 3
_LEAST_COUNTED_ROWS = 20


@dataclass(frozen=True)
class Features:
    """One run's features, before any design.

    `values` is (events, features). Without `times`, the events are the run's timed tokens.
    """

    values: NDArray[np.float32]
    times: NDArray[np.float64] | None = None
    names: tuple[str, ...] = ()


def times_file(path: Path) -> Path:
    """Where the times of an array file's rows are, if it has any."""
    return path.with_name(f"{path.stem}_times.npy")


def find_features(pattern: str, stories: Sequence[str] = ()) -> list[Path]:
    """Return the files that a path names: with {story}, one for each of the `stories`.

    With {run} they are in the order of their numbers.
    """
    if "{story}" in pattern:
        files = [Path(pattern.replace("{story}", name)).expanduser().absolute() for name in stories]
        if absent := [file for file in files or [Path(pattern)] if not file.is_file()]:
            raise InputError(f"There is no file of features {absent[0]}.")
        return files
    parts = str(Path(pattern).expanduser().absolute()).split("{run}")
    shape = r"(\d+)".join(map(re.escape, parts))
    matches = (re.fullmatch(shape, name) for name in glob.glob("*".join(map(glob.escape, parts))))
    numbered = sorted((list(map(int, m.groups())), m[0]) for m in matches if m)
    if not numbered:
        raise InputError(f"No file of features matches {pattern}.")
    return [Path(name) for _, name in numbered]


def read_runs(files: Sequence[Path], timings: Sequence[Timings]) -> Iterator[Features]:
    """Read one file for each run, a run at a time. Files of times among them are passed over."""
    of_times = set(map(times_file, files))
    files = [file for file in files if file not in of_times]
    if len(files) != len(timings):
        raise InputError(
            f"There are {len(timings)} runs but {len(files)} files like {files[0]}. Give a file "
            "for each run, with {run} for its number or {story} for its name."
        )
    columns = set()
    for file, own in zip(files, timings, strict=True):
        run = _read_regressors(file, own)
        columns.add((run.values.shape[1], run.names))
        if len(columns) > 1:
            raise InputError(f"{file} and {files[0]} differ in their columns, or in their order.")
        yield run


def _read_regressors(path: Path, timings: Timings) -> Features:
    if kind_of(path) not in (kinds := [".parquet", *ARRAY_READERS]):
        raise InputError(f"{path}: features must be saved as one of {', '.join(kinds)}.")
    read = _read_parquet if kind_of(path) == ".parquet" else _read_array
    with reading(path):
        columns, times, words = read(path)
    if not columns:
        raise InputError(f"{path} has no column of features.")
    _check_size(path, sum(column.size for column in columns.values()))
    for name, column in (columns | ({} if times is None else {"time": times[:, None]})).items():
        if (rows := np.flatnonzero(~np.isfinite(column).all(axis=1))).size:
            raise InputError(f"{path}, row {rows[0] + 1}: {name} is missing or not finite.")
    values = np.hstack(list(columns.values()), dtype=np.float32)
    _refuse_row_numbers(path, columns)
    if times is None:
        return Features(_by_token(path, values, words, timings), None, tuple(columns))
    end = float(timings.offsets.max())
    if len(times) != len(values):
        raise InputError(f"{path} has {len(values):,} rows, but {len(times):,} times.")
    if not end / _MAX_SPAN_RATIO <= times.max(initial=0) <= end * _MAX_SPAN_RATIO:
        raise InputError(
            f"{path}: its times end at {times.max(initial=0):g}, but the run's words at "
            f"{end:g} s. Give seconds, on the clock of the word timings."
        )
    return Features(values, times, tuple(columns))


_Columns = tuple[dict[str, AnyArray], NDArray[np.float64] | None, list[str] | None]


def _read_array(path: Path) -> _Columns:
    _check_size(path, (values := read_array(path)).size)
    columns = {"a value": np.asarray(values)}
    if not times_file(path).exists():
        return columns, None, None
    return columns, read_array(times_file(path)).ravel().astype(np.float64), None


def _read_parquet(path: Path) -> _Columns:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    _check_size(path, file.metadata.num_rows * file.metadata.num_columns)
    table = file.read()
    named = {name.strip().casefold(): table[n] for n, name in enumerate(table.column_names)}
    if len(named) < table.num_columns:
        raise InputError(f"{path} has two columns of the same name.")

    def numbers(name: str) -> NDArray[np.float64]:
        try:  # a column may hold a vector in each row
            cells = named[name].to_numpy()
            cells = np.stack(cells) if cells.dtype == object else cells
            return np.asarray(cells.astype(np.float64, casting="safe").reshape(len(table), -1))
        except TypeError, ValueError:
            raise InputError(f"{path}: the column {name} does not hold numbers alone.") from None

    return (
        {n: numbers(n) for n in named if n not in _NOT_FEATURES and not is_index_heading(n)},
        numbers("time").ravel() if "time" in named else None,
        [str(word) for word in named["word"].to_pylist()] if "word" in named else None,
    )


def _refuse_row_numbers(path: Path, columns: dict[str, AnyArray]) -> None:
    """Beside other features, a count of the rows would swamp them. Alone, it is what was meant."""
    if sum(column.shape[1] for column in columns.values()) < 2:
        return
    for name, column in columns.items():
        counts = (column[1:] == column[:-1] + 1).all(axis=0)
        if len(column) >= _LEAST_COUNTED_ROWS and counts.any():
            which = name if column.shape[1] == 1 else counts.argmax() + 1
            raise InputError(
                f"{path}: the column {which} only counts the rows, as an index does. Leave it out "
                "or, if a word's number is meant as a feature, scale it like the others."
            )


def _check_size(path: Path, n_values: int) -> None:
    if n_values > MAX_VALUES:
        raise InputError(f"{path} holds more than the limit of {MAX_VALUES:,} numbers.")


def _by_token(
    path: Path, values: NDArray[np.float32], words: list[str] | None, timings: Timings
) -> NDArray[np.float32]:
    """Timed punctuation marks get zeros if the file has words alone."""
    tokens = np.arange(len(timings.labels))
    rows = tokens if len(values) == len(tokens) else tokens[timings.is_word]
    if len(values) != len(rows):
        raise InputError(
            f"{path} has {len(values):,} rows, but its run has {len(rows):,} words. Give a row "
            f"for each, or the rows' times in a column `time` or in {times_file(path).name}."
        )
    for number, (word, row) in enumerate(zip(words or [], rows, strict=False), 1):
        if plain_words(word) != plain_words(timings.labels[row]):
            raise InputError(
                f"{path}, row {number}: {word!r}, where the run has {timings.labels[row]!r}."
            )
    spread = np.zeros((len(tokens), values.shape[1]), dtype=np.float32)
    spread[rows] = values
    return spread
