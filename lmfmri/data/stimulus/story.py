"""What a model reads of one run: text, where each timed token lies in it, and its sentences."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lmfmri.arrays import Indices
from lmfmri.data.stimulus.alignment import Aligned, align_transcript, join_labels, unspoken_words
from lmfmri.data.stimulus.timings import Timings, mostly_capitals
from lmfmri.data.text.files import read_text
from lmfmri.errors import InputError
from lmfmri.store import make_key

_SENTENCE_END = re.compile(
    r"(?<!\bmr)(?<!\bmrs)(?<!\bms)(?<!\bdr)(?<!\bst)(?<!\bmme)"
    r"[.!?…]+[\"'’”»)\]_*]*(?=\s|$|--|—|[“‘])|[。！？]+[”’」』]*",
    re.IGNORECASE,
)
# With more words than this to a full stop, a text counts as unpunctuated.
_MAX_WORDS_PER_SENTENCE = 150
SENTENCE_PAUSE_SECONDS = 0.3
_MAX_MISMATCH = 0.2
_WORD = re.compile(r"[^\W_\u3400-\u9fff]+|[\u3400-\u9fff]")
PHRASE_WORDS = 8


@dataclass(frozen=True)
class Story:
    """One run's stimulus.

    Attributes
    ----------
    spans : (tokens, 2), the characters of `text` that each timed token covers.
    sentence_ends : the character after each sentence; the last is `len(text)`.
    punctuated : False if sentences had to be taken from pauses.
    mismatches : (timed, written) wherever a transcript differed from the timed words.
    """

    text: str
    spans: Indices
    timings: Timings
    sentence_ends: Indices
    punctuated: bool
    mismatches: list[tuple[str, str]]

    @property
    def tokens(self) -> list[str]:
        return [self.text[start:stop] for start, stop in self.spans]

    @cached_property
    def key(self) -> str:
        arrays = [self.spans, self.sentence_ends, self.timings.onsets, self.timings.offsets]
        return make_key("story", text=self.text, arrays=[array.tolist() for array in arrays])


def make_story(
    timings: Timings,
    transcript: Path | None = None,
    *,
    lowercase: bool = False,
    language: str = "en",
) -> Story:
    """Build the text from the transcript if there is one, else from the labels."""
    # Aligners often write in capitals, which no model was trained on.
    lower_labels = lowercase or mostly_capitals(timings.labels)
    text = read_text(transcript) if transcript else ""
    if lowercase or mostly_capitals(text.split()):
        text = text.lower()
    if transcript and timings.unknown:
        timings = _name_unknown(timings, text)
    labels = [label.lower() for label in timings.labels] if lower_labels else timings.labels
    if transcript is None:
        aligned = join_labels(labels, language)
    else:
        aligned = align_transcript(labels, text)
        _check_match(aligned, transcript, int(timings.is_word.sum()))

    spans = np.array(aligned.spans, dtype=np.int64)
    ends = [match.end() for match in _SENTENCE_END.finditer(aligned.text)]
    words = np.flatnonzero(timings.is_word)
    punctuated = len(words) <= _MAX_WORDS_PER_SENTENCE * len(ends)
    if not punctuated:
        silences = timings.onsets[words[1:]] - timings.offsets[words[:-1]]
        ends += spans[words[1:] - 1, 1][silences >= SENTENCE_PAUSE_SECONDS].tolist()
    sentence_ends = np.unique([*ends, len(aligned.text)])
    return Story(aligned.text, spans, timings, sentence_ends, punctuated, aligned.mismatches)


def untimed_story(text: str) -> Story:
    """Return one sentence as a story of its own, whose words are what lies between spaces."""
    return _untimed(text, [word.span() for word in re.finditer(r"\S+", text)], [len(text)])


def story_of_sentences(sentences: list[str], *, lowercase: bool) -> Story:
    """Return a story in which each whole sentence is one timed token."""
    if lowercase or mostly_capitals(" ".join(sentences).split()):
        sentences = [sentence.lower() for sentence in sentences]
    ends = (np.cumsum([len(sentence) + 1 for sentence in sentences]) - 1).tolist()
    spans = [(end - len(sentence), end) for sentence, end in zip(sentences, ends, strict=True)]
    return _untimed(" ".join(sentences), spans, ends)


def _untimed(text: str, spans: list[tuple[int, int]], sentence_ends: list[int]) -> Story:
    order = np.arange(len(spans), dtype=np.float64)
    timings = Timings([text[start:stop] for start, stop in spans], order, order + 1)
    return Story(text, np.array(spans), timings, np.array(sentence_ends), True, [])


def _name_unknown(timings: Timings, transcript: str) -> Timings:
    """Give each interval of an unknown word the transcript's word at that place, if it has one."""
    spare, words = unspoken_words(timings.labels, transcript), np.flatnonzero(timings.is_word)
    following = np.append(words, len(timings.labels))
    labels, onsets, offsets = (
        list(timings.labels),
        timings.onsets.tolist(),
        timings.offsets.tolist(),
    )
    n_added, left = 0, []
    for index, onset, offset in timings.unknown:
        if candidates := spare.get(int(following[words.searchsorted(index)])):
            labels.insert(index + n_added, candidates.pop(0))
            onsets.insert(index + n_added, onset)
            offsets.insert(index + n_added, offset)
            n_added += 1
        else:
            left.append((index + n_added, onset, offset))
    return Timings(labels, np.array(onsets), np.array(offsets), tuple(left), timings.notes)


def _check_match(aligned: Aligned, transcript: Path, n_words: int) -> None:
    missing = sum(len(timed.split()) for timed, _ in aligned.mismatches)
    if missing > max(2, _MAX_MISMATCH * n_words):
        raise InputError(
            f"{transcript} lacks {missing} of the run's {n_words} timed words, so it does not "
            "seem to be this run's transcript."
        )


def plain_words(text: str) -> list[str]:
    """Split text into words without case or punctuation, for finding repeated passages."""
    return _WORD.findall(text.casefold().replace("'", "").replace("’", ""))


def phrases(words: list[str], step: int = 1) -> set[tuple[str, ...]]:
    """Return the runs of `PHRASE_WORDS` words that start at every `step`-th word."""
    return set(zip(*(words[start::step] for start in range(PHRASE_WORDS)), strict=False))
