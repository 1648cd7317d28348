"""The nuisance model: what can be known of a story's words without a language model."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from lmfmri.data.clock import Scans, Sentences
from lmfmri.data.stimulus.features import Features
from lmfmri.data.stimulus.story import Story, plain_words
from lmfmri.data.study import Run, Study
from lmfmri.errors import InputError
from lmfmri.models.interface import Layer
from lmfmri.scoring.design import Design
from lmfmri.store import make_key
from lmfmri.terminal import note

MAX_REGRESSORS = 50
_OF_WORDS = ("word rate", "length", "frequency", "position in sentence", "position in story")
# By what a row is. The first is the baseline, unless the others clearly add to it.
NAMES = {
    "scan": _OF_WORDS,
    "word": (*_OF_WORDS[1:], "time since the last word", "time to the next"),
    "sentence": (
        "length",
        "number of words",
        "frequency",
        "position in group",
        "position in study",
    ),
}
_LONGEST_STEP_SECONDS = 2.0
_RAREST = 1e-8  # where wordfreq's longest lists end
# In its own language, a text's ten commonest words are each about one in a hundred or a thousand.
_COMMONEST, _COMMON = 10, 1e-3 / 3


def nuisance_key(language: str, given: Mapping[str, Sequence[Features]]) -> str:
    """Return a key for a study's language and its own regressors. Too many of those are refused."""
    if (width := _count_given(given)) > MAX_REGRESSORS:
        raise InputError(
            f"The study has {width:,} regressors, and the limit is {MAX_REGRESSORS}. Score a wide "
            "space as a model, features:FILES, and partition variance with that."
        )
    digest = hashlib.sha256()
    for run in (run for runs in given.values() for run in runs):
        digest.update(run.values.tobytes() + (b"" if run.times is None else run.times.tobytes()))
    return make_key("story", language=language, regressors=digest.hexdigest())


def count_nuisance(study: Study) -> int:
    unit, stories = study.runs[0].clock.unit, [run.story for run in study.runs]
    marks = unit == "scan" and _has_marks(stories)
    return len(NAMES[unit]) + marks + _count_given(study.regressors)


def nuisance_design(study: Study, design: Design) -> list[list[Layer]]:
    """Return each run's groups of columns: the first of `NAMES`, and then the rest.

    Where the responses are detrended, so is the rest.
    """
    passages = [each for run in study.runs for each in run.passages]
    words, in_language = word_nuisance(passages, study.entry.language)
    if not in_language and not study.simulated:
        note(
            f"The words do not seem to be in the language {study.entry.language!r}, so their "
            "frequencies are counted in the story. Set `language:` in the study."
        )
    runs: list[list[Layer]] = []
    for index, run in enumerate(study.runs):
        if isinstance(run.clock, Sentences):
            own = _of_sentences(run.story.tokens, run.clock, words)
        else:
            own = (
                words[index].values
                if isinstance(run.clock, Scans)
                else _of_epochs(run, words[index])
            )
        groups = [
            *map(Features, np.hsplit(own, [1])),
            *(g[index] for g in study.regressors.values()),
        ]
        first, *rest = (design.matrices(run, run.tr, [group])[0] for group in groups)
        if not isinstance(run.clock, Sentences):
            trend = np.vander(np.linspace(-1, 1, run.clock.n), 2)
            rest = [(z - trend @ np.linalg.lstsq(trend, z)[0]).astype(np.float32) for z in rest]
        runs.append([first, *rest])
    return runs


def _of_epochs(run: Run, words: Features) -> Layer:
    """Neighbours' responses fall into a word's window, so the time to each is a regressor."""
    timings = run.story.timings
    steps = np.diff(timings.onsets[timings.is_word], prepend=-np.inf, append=np.inf)
    steps, times = steps.clip(0, _LONGEST_STEP_SECONDS), np.zeros((len(timings.labels), 2))
    times[timings.is_word] = np.column_stack([steps[:-1], steps[1:]])
    return np.hstack([words.values[:, 1 : len(_OF_WORDS)], times], dtype=np.float32)


def _of_sentences(sentences: list[str], clock: Sentences, words: list[Features]) -> Layer:
    counts = np.array([each.values[:, 0].sum() for each in words])
    frequency = np.array([each.values[:, _OF_WORDS.index("frequency")].sum() for each in words])
    columns = [list(map(len, sentences)), counts, frequency / counts, clock.places, range(clock.n)]
    return np.array(columns, dtype=np.float32).T


def word_nuisance(stories: Sequence[Story], language: str) -> tuple[list[Features], bool]:
    """Return each run's regressors, word rate first, and whether frequencies are the language's.

    If the words are not of that language, they are counted in the story itself.
    """
    words = [[_plain(story.timings.labels[n]) for n in _words(story)] for story in stories]
    counts = Counter(word for run in words for word in run)
    listed = _frequencies(language)
    commonest = [listed.get(word, 0) for word, _ in counts.most_common(_COMMONEST)]
    if not (in_language := bool(np.median(commonest) > _COMMON)):
        listed = {word: count / counts.total() for word, count in counts.items()}

    def frequency(word: str) -> float:
        """A compound that is not listed is as rare as its rarest part."""
        parts = [word] if word in listed else plain_words(word) or [word]
        return min(listed.get(part, _RAREST) for part in parts)

    tables = []
    for story, run in zip(stories, words, strict=True):
        sentence = story.sentence_ends.searchsorted(story.spans[_words(story), 0], "right")
        index = np.arange(len(run))
        columns = [
            np.array([sum(map(str.isalnum, word)) for word in run]),
            np.log10([frequency(word) for word in run]),
            np.log1p(index - sentence.searchsorted(sentence)),
            np.log1p(index),
        ]
        tables.append(np.column_stack(columns))
    mean = np.vstack(tables).mean(axis=0)  # or each would be mostly word rate
    marks, regressors = _has_marks(stories), []
    for story, table in zip(stories, tables, strict=True):
        is_word = story.timings.is_word
        values = np.zeros((len(is_word), len(_OF_WORDS) + marks), dtype=np.float32)
        values[is_word, 0], values[is_word, 1 : len(_OF_WORDS)] = 1, table - mean
        values[~is_word, len(_OF_WORDS) :] = 1
        regressors.append(Features(values))
    return regressors, in_language


def _count_given(given: Mapping[str, Sequence[Features]]) -> int:
    return sum(runs[0].values.shape[1] for runs in given.values())


def _has_marks(stories: Sequence[Story]) -> bool:
    return not all(story.timings.is_word.all() for story in stories)


def _words(story: Story) -> list[int]:
    return np.flatnonzero(story.timings.is_word).tolist()


def _plain(label: str) -> str:
    marks = "".join(c for c in label if not c.isalnum())
    return label.strip(marks).casefold().replace("’", "'")


def _frequencies(language: str) -> dict[str, float]:
    import wordfreq

    if language not in (known := wordfreq.available_languages()):
        raise InputError(f"language must be one of {', '.join(sorted(known))}; found {language!r}.")
    return wordfreq.get_frequency_dict(language)
