"""Word timings: which tokens were spoken and when, from whatever an aligner or a person wrote."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import Array, Mask
from lmfmri.data.stimulus.word_files import MILLISECONDS, read_word_table
from lmfmri.data.text.tables import Table
from lmfmri.errors import InputError

PAUSE_LABELS = ("sp", "sil", "spn", "#", "sentence_start", "sentence_end")
# Aligners write silences and noises as <sil>, {BR} or [noise].
_BRACKETED = re.compile(r"<[^<>]*>|\{[^{}]*\}|\[[^\[\]]*\]")
# Speech that is not in an aligner's dictionary.
_UNKNOWN = re.compile(r"spn|[<\[{](unk|unknown|oov|spn|spoken_noise)[>\]}]", re.IGNORECASE)
# What a spreadsheet leaves of a word that it took for a formula.
_SPOILED = re.compile(r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|NULL!|ERROR!|SPILL!|CALC!)|Err:\d{3}")
_NO_WORD = {"", "n/a", "#n/a"}
# Speakers may talk over each other. A longer step back means another run or a sorted file.
_MAX_STEP_BACK_SECONDS = 10.0
_MAX_UNTIMED_SHARE = 0.2
_USUAL_WORD_SECONDS, _LONG_WORD_SECONDS = 0.3, 0.6


@dataclass(frozen=True)
class Timings:
    """Timed tokens in the order spoken: words, and punctuation marks where the study times them.

    `unknown` has the intervals that hold a word which the file does not spell, each as the number
    of tokens before it, its onset and its offset. `notes` say what had to be mended.
    """

    labels: list[str]
    onsets: Array
    offsets: Array
    unknown: tuple[tuple[int, float, float], ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_word(self) -> Mask:
        return _is_word(self.labels)


def mostly_capitals(words: Sequence[str]) -> bool:
    """Whether most words are in capitals, as aligners write them. "I" and "A" say nothing."""
    cased = [word for word in words if sum(c.isupper() or c.islower() for c in word) > 1]
    return 2 * sum(map(str.isupper, cased)) > len(cased)


def read_timings(
    path: Path,
    *,
    tier: str | None = None,
    section: str | None = None,
    pauses: Collection[str] = PAUSE_LABELS,
) -> Timings:
    """Read the timed tokens of one run, leaving out pauses."""
    table = _mend(_select_section(read_word_table(path, tier), section))
    whole = _without_pauses(table, pauses)
    table, notes = _without_repeats(whole), []
    if repeats := len(whole.lines) - len(table.lines):
        notes.append(f"{repeats:,} rows repeat a word and its times, and are read once.")
    labels = [" ".join(unicodedata.normalize("NFC", w).split()) for w in table.columns["word"]]
    is_word = _is_word(labels)
    if not is_word.any():
        raise InputError(f"{path} holds no words.")

    onsets, offsets = _read_times(table, is_word)
    if "offset" not in table.columns and "duration" not in table.columns:
        notes.append(
            f"The words have no offsets, so each ends at the next, or after {_LONG_WORD_SECONDS} s."
        )
    elif untimed := int((np.isnan(onsets + offsets) & is_word).sum()):
        notes.append(f"{untimed:,} words lack a time, and take the gap between their neighbours.")
    _fill_untimed(onsets, offsets, is_word)
    _mend_backward_marks(table, onsets, offsets, is_word)
    order = _spoken_order(table, onsets, is_word)

    known, unknown = list[int](), []
    for row in order.tolist():
        if _UNKNOWN.fullmatch(labels[row]):
            unknown.append((len(known), float(onsets[row]), float(offsets[row])))
        else:
            known.append(row)
    if not is_word[known].any():
        raise InputError(f"{path} holds no words.")
    spelt = [labels[row] for row in known]
    return Timings(spelt, onsets[known], offsets[known], tuple(unknown), tuple(notes))


def _is_word(labels: list[str]) -> Mask:
    return np.array([any(map(str.isalnum, label)) for label in labels], dtype=bool)


def _select_section(table: Table, section: str | None) -> Table:
    cells = [cell.removesuffix(".0") for cell in table.columns.get("section", [])]
    if section is None:
        return table
    if section not in cells:
        known = ", ".join(dict.fromkeys(cells)) or "none"
        raise InputError(f"{table.path} has no section {section!r}; its sections are: {known}.")
    return table.take([row for row, cell in enumerate(cells) if cell == section])


def _mend(table: Table) -> Table:
    """Undo what annotation tools and spreadsheets do to words."""
    words, lemmas = table.columns["word"], table.columns.get("lemma")
    cased = not mostly_capitals([word for word in words if word.casefold() not in PAUSE_LABELS])
    for row, word in enumerate(words):
        if _SPOILED.fullmatch(word):
            raise InputError(
                f"{table.place(row)}: a spreadsheet has replaced the word by its error {word}. "
                "Type the word again, with the column formatted as text."
            )
        # A parser that splits "hasnt" into has + not leaves the second row's word blank.
        if row and not word and lemmas and lemmas[row] and "offset" in table.columns:
            table.columns["offset"][row - 1] = table.columns["offset"][row]
        words[row] = word.replace("\\", "")
        if cased and word in ("TRUE", "FALSE"):
            words[row] = word.lower()
        elif word == "NaN" or (cased and word == "NA"):  # "na" and "nan" are words
            words[row] = ""
    return table


def _without_pauses(table: Table, pauses: Collection[str]) -> Table:
    silent = _NO_WORD | {pause.casefold() for pause in pauses}

    def is_spoken(label: str) -> bool:
        is_pause = label.casefold() in silent or _BRACKETED.fullmatch(label)
        return not is_pause or bool(_UNKNOWN.fullmatch(label))

    return table.take([row for row, label in enumerate(table.columns["word"]) if is_spoken(label)])


def _without_repeats(table: Table) -> Table:
    """Keep one of the rows that a merge, or a row for each sub-word, has made of a word."""
    rows, is_word = list(zip(*table.columns.values(), strict=True)), _is_word(table.columns["word"])
    is_timed = np.isfinite(table.numbers("onset", missing=True))
    first: dict[tuple[str, ...], int] = {}
    repeats = is_timed & np.array([first.setdefault(r, n) != n for n, r in enumerate(rows)], bool)
    # Marks alone may well repeat at one time, as the three of an ellipsis do.
    return table.take(np.flatnonzero(~repeats).tolist()) if (repeats & is_word).any() else table


def _read_times(table: Table, is_word: Mask) -> tuple[Array, Array]:
    """Return seconds, with NaN where a time is missing. Too many of those are refused."""

    def seconds(name: str) -> Array:
        times = table.numbers(name, missing=True)
        if np.isnan(times[is_word]).mean() > _MAX_UNTIMED_SHARE:
            table.numbers(name)  # names the first
        in_ms = re.search(rf"[\W_]({MILLISECONDS})\W*$", table.headings[name].casefold())
        return times / 1000 if in_ms else times

    onsets = seconds("onset")
    if "offset" in table.columns:
        return onsets, seconds("offset")
    if "duration" in table.columns:
        return onsets, onsets + seconds("duration")
    starts = np.append(np.unique(onsets[is_word & np.isfinite(onsets)]), np.inf)
    following = starts[starts.searchsorted(np.nan_to_num(onsets), "right")]
    return onsets, np.minimum(following, onsets + _LONG_WORD_SECONDS * is_word)


def _fill_untimed(onsets: Array, offsets: Array, is_word: Mask) -> None:
    """Share each gap evenly among its untimed words. An untimed mark takes no time."""
    untimed = np.isnan(onsets + offsets)
    for is_gap, members in groupby(range(len(onsets)), untimed.__getitem__):
        if not is_gap:
            continue
        rows = np.array(list(members))
        first, last, shares = rows[0], rows[-1], np.cumsum([0, *is_word[rows]])
        start = offsets[first - 1] if first and np.isnan(onsets[first]) else onsets[first]
        has_next = last + 1 < len(onsets)
        end = onsets[last + 1] if has_next and np.isnan(offsets[last]) else offsets[last]
        usual = _USUAL_WORD_SECONDS * shares[-1]
        start = end - usual if np.isnan(start) else start
        end = start + usual if np.isnan(end) else max(start, end)
        edges = start + (end - start) * shares / max(1, shares[-1])
        onsets[rows] = np.where(np.isnan(onsets[rows]), edges[:-1], onsets[rows])
        filled = np.maximum(edges[1:], onsets[rows])
        offsets[rows] = np.where(np.isnan(offsets[rows]), filled, offsets[rows])
        onsets[rows] = np.minimum(onsets[rows], offsets[rows])


def _mend_backward_marks(table: Table, onsets: Array, offsets: Array, is_word: Mask) -> None:
    """A mark that ends before it starts takes the time nearer to its word. A word is refused."""
    words = np.flatnonzero(is_word)
    for row in np.flatnonzero(offsets < onsets).tolist():
        if is_word[row]:
            raise InputError(
                f"{table.place(row)}: {table.columns['word'][row]!r} ends at {offsets[row]:g} s, "
                f"before it starts at {onsets[row]:g} s."
            )
        near = offsets[words[words < row][-1]] if row > words[0] else onsets[words[0]]
        onsets[row] = offsets[row] = min(onsets[row], offsets[row], key=lambda t: abs(t - near))


def _spoken_order(table: Table, onsets: Array, is_word: Mask) -> NDArray[np.intp]:
    """Return the rows in order. Each speaker's must be so already, and several are interleaved."""
    speakers = np.array(table.columns.get("speaker", [""] * len(onsets)))
    for speaker in np.unique(speakers):
        words = np.flatnonzero(is_word & (speakers == speaker))
        if (back := words[1:][np.diff(onsets[words]) < -_MAX_STEP_BACK_SECONDS]).size:
            raise InputError(
                f"{table.place(back[0])}: time goes back to {onsets[back[0]]:g} s at "
                f"{table.columns['word'][back[0]]!r}. List one run's words in the order spoken, "
                "choose a `section:`, or name each word's speaker in a column `speaker`."
            )
    if len(set(speakers[is_word])) == 1:
        return np.arange(len(onsets))
    # A mark stays with the word before it.
    owner = np.maximum.accumulate(np.where(is_word, np.arange(len(onsets)), 0))
    return np.argsort(onsets[owner], kind="stable")
