"""Word timings, from a TextGrid or a table."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.tables import Table, read_table, read_text
from lmfmri.errors import InputError

PAUSE_LABELS = ("sp", "sil", "spn", "#", "sentence_start", "sentence_end")
# Aligners write silences and noises as <sil>, {BR} or [noise].
_BRACKETED = re.compile(r"<[^<>]*>|\{[^{}]*\}|\[[^\[\]]*\]")
_COLUMNS = {
    "word": ["word", "words", "token", "text", "label"],
    "onset": ["onset", "onsets", "wordonset", "start", "starttime", "xmin", "tmin"],
    "offset": ["offset", "offsets", "wordoffset", "end", "endtime", "xmax", "tmax"],
    "duration": ["duration"],
    "lemma": ["lemma"],
    "section": ["section", "run"],
}
# Neighbouring words may overlap a little; a longer step back means another run or a sorted file.
_MAX_STEP_BACK_SECONDS = 2.0


@dataclass(frozen=True)
class Timings:
    """Timed tokens in the order spoken: words, and punctuation marks where the study times them."""

    labels: list[str]
    onsets: NDArray[np.float64]
    offsets: NDArray[np.float64]

    @property
    def is_word(self) -> NDArray[np.bool_]:
        return np.array([any(map(str.isalnum, label)) for label in self.labels], dtype=bool)


def read_timings(
    path: Path,
    *,
    tier: str | None = None,
    section: str | None = None,
    pauses: Collection[str] = PAUSE_LABELS,
) -> Timings:
    """Read the timed tokens of one run, leaving out pauses."""
    if path.suffix.lower() == ".textgrid":
        table, row_name = _textgrid_table(path, tier), "interval"
    else:
        table, row_name = read_table(path, _COLUMNS, ["word", "onset"], "s|sec|seconds"), "line"
    table = _mend(_select_section(table, section))
    silent = {"", *(pause.casefold() for pause in pauses)}
    spoken = [
        row
        for row, label in enumerate(table.columns["word"])
        if label.casefold() not in silent and not _BRACKETED.fullmatch(label)
    ]
    table = _without_total(table.take(spoken))
    onsets = table.numbers("onset")
    if "offset" in table.columns:
        offsets = table.numbers("offset")
    elif "duration" in table.columns:
        offsets = onsets + table.numbers("duration")
    else:
        raise InputError(f"{path} needs a column named offset or duration.")
    labels = [" ".join(unicodedata.normalize("NFC", w).split()) for w in table.columns["word"]]
    timings = Timings(labels, onsets, offsets)

    words = np.flatnonzero(timings.is_word)
    if not words.size:
        raise InputError(f"{path} holds no words.")
    for row in np.flatnonzero(offsets < onsets)[:1]:
        raise InputError(
            f"{path}, {row_name} {table.lines[row]}: {labels[row]!r} ends at {offsets[row]:g} s, "
            f"before it starts at {onsets[row]:g} s."
        )
    for row in words[1:][np.diff(onsets[words]) < -_MAX_STEP_BACK_SECONDS][:1]:
        raise InputError(
            f"{path}, {row_name} {table.lines[row]}: time goes back to {onsets[row]:g} s at "
            f"{labels[row]!r}. List one run's words in the order spoken, or choose a `section:`."
        )
    return timings


def _mend(table: Table) -> Table:
    """Undo what annotation tools and spreadsheets do to words."""
    words, lemmas = table.columns["word"], table.columns.get("lemma")
    cased = not "".join(words).isupper()
    for row, word in enumerate(words):
        # A parser that splits "hasnt" into has + not leaves the second row's word blank.
        if row and not word and lemmas and lemmas[row] and "offset" in table.columns:
            table.columns["offset"][row - 1] = table.columns["offset"][row]
        words[row] = word.lower() if word in ("TRUE", "FALSE") and cased else word.replace("\\", "")
    return table


def _without_total(table: Table) -> Table:
    """Leave out a spreadsheet's last row of sums."""
    if len(table.lines) < 4 or table.columns["word"][-1].casefold() not in ("total", "sum"):
        return table
    *onsets, last = table.numbers("onset")
    return table.take(range(len(onsets))) if abs(sum(onsets) - last) < 0.01 else table


def _select_section(table: Table, section: str | None) -> Table:
    cells = [cell.removesuffix(".0") for cell in table.columns.get("section", [])]
    if section is None:
        return table
    if section not in cells:
        known = ", ".join(dict.fromkeys(cells)) or "none"
        raise InputError(f"{table.path} has no section {section!r}; its sections are: {known}.")
    return table.take([row for row, cell in enumerate(cells) if cell == section])


def _textgrid_table(path: Path, name: str | None) -> Table:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    text = read_text(path)
    try:
        tiers = parseTextgridStr(text + "\n", includeEmptyIntervals=True)["tiers"]
    except PraatioException, LookupError, ValueError, TypeError:
        raise InputError(
            f"{path} is not a complete TextGrid. Save it from Praat as text."
        ) from None
    tiers = [tier for tier in tiers if tier["class"] == "IntervalTier"]
    if name is not None:
        chosen = [tier for tier in tiers if tier["name"] == name]
    elif len(tiers) == 1:
        chosen = tiers
    else:
        chosen = [tier for tier in tiers if re.search("word|^ort", tier["name"], re.IGNORECASE)]
    if len(chosen) != 1:
        raise InputError(
            f"{path} has the interval tiers {[tier['name'] for tier in tiers]}. "
            "Name the one that holds the words with `tier:` in the study."
        )
    entries = chosen[0]["entries"]
    # Praat writes the number of intervals, after the tier's name and its two times.
    quoted = re.escape(chosen[0]["name"].replace('"', '""'))
    count = re.search(rf'"{quoted}" *\n.*\n.*\n\D*(\d+)', text)
    if count and int(count[1]) > len(entries):
        raise InputError(f"{path} is not a complete TextGrid: it ends at interval {len(entries)}.")
    columns = {
        column: [str(entry[index]) for entry in entries]
        for index, column in enumerate(["onset", "offset", "word"])
    }
    return Table(path, columns, list(range(1, len(entries) + 1)), {n: n for n in columns})
