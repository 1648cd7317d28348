"""The forms in which word timings come, each brought to one table."""

import json
import re
from pathlib import Path
from typing import Any

from lmfmri.data.stimulus.textgrid import read_interval_tiers
from lmfmri.data.text.files import kind_of, read_text
from lmfmri.data.text.tables import Table, read_table
from lmfmri.errors import InputError

MILLISECONDS = "ms|msec|msecs|milliseconds"
_COLUMNS = {
    "word": ["word", "words", "token", "text", "label"],
    "onset": ["onset", "onsets", "wordonset", "start", "starttime", "xmin", "tmin"],
    "offset": ["offset", "offsets", "wordoffset", "end", "endtime", "xmax", "tmax"],
    "duration": ["duration"],
    "lemma": ["lemma"],
    "section": ["section", "run"],
    "speaker": ["speaker"],
    "number": ["wordidx"],
}
_SPEAKER_TIER = re.compile(r".+ - words?", re.IGNORECASE)  # as the Montreal Forced Aligner has


def read_word_table(path: Path, tier: str | None) -> Table:
    """Return the columns `word` and `onset`, and any others of `_COLUMNS` that the file has."""
    if kind_of(path) == ".textgrid":
        return _from_textgrid(path, tier)
    if kind_of(path) == ".json":
        return _from_json(path)
    return read_table(path, _COLUMNS, ["word", "onset"], f"s|sec|seconds|{MILLISECONDS}")


def _from_textgrid(path: Path, name: str | None) -> Table:
    tiers = read_interval_tiers(path)
    if name is not None:
        chosen = [tier for tier in tiers if tier.name == name]
    elif len(tiers) == 1:
        chosen = tiers
    else:
        chosen = [tier for tier in tiers if re.search("word|^ort", tier.name, re.IGNORECASE)]
    speakers = name is None and all(_SPEAKER_TIER.fullmatch(tier.name) for tier in chosen)
    if not chosen or (len(chosen) > 1 and not speakers):
        raise InputError(
            f"{path} has the interval tiers {[tier.name for tier in tiers]}. "
            "Name the one that holds the words with `tier:` in the study."
        )
    rows = [(*entry, tier.name) for tier in chosen for entry in tier.entries]
    numbers = [number for tier in chosen for number in range(1, len(tier.entries) + 1)]
    names = (
        ["onset", "offset", "word", "speaker"] if len(chosen) > 1 else ["onset", "offset", "word"]
    )
    return _table(path, names, rows, numbers, "interval")


def _from_json(path: Path) -> Table:
    """Read the output of Whisper, WhisperX, gentle, or the speech pipeline of transformers."""
    try:
        content = json.loads(text := read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    try:
        rows = [_json_row(word) for word in _json_words(content)]
    except LookupError, TypeError, AttributeError, ValueError:
        rows = []
    if not rows:
        hint = " Have Whisper write them with --word_timestamps True." if "segments" in text else ""
        raise InputError(f"{path} has no list of words with their start and end.{hint}")
    return _table(path, ["onset", "offset", "word"], rows, list(range(1, len(rows) + 1)), "word")


def _json_words(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    for key in ("words", "chunks"):
        if key in content:
            return list(content[key])
    return [word for segment in content["segments"] for word in segment["words"]]


def _json_row(word: Any) -> tuple[Any, Any, str]:
    start, end = word.get("timestamp") or (word.get("start"), word.get("end"))
    label = word["word"] if "word" in word else word["text"]
    if len(label.split()) > 2:  # a phrase, not a word
        raise ValueError
    return start, end, label.strip()


def _table(path: Path, names: list[str], rows: list[Any], lines: list[int], row_name: str) -> Table:
    columns = {
        name: ["" if row[index] is None else str(row[index]) for row in rows]
        for index, name in enumerate(names)
    }
    return Table(path, columns, lines, {name: name for name in names}, row_name)
