"""What can be known of a story's words without a language model."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from lmfmri.data.regressors import Regressors
from lmfmri.data.story import Story, plain_words
from lmfmri.errors import InputError
from lmfmri.store import make_key

MAX_REGRESSORS = 50
NAMES = ("word rate", "length", "frequency", "position in sentence", "position in story")
_RAREST = 1e-8  # where wordfreq's longest lists end
# In its own language, a text's ten commonest words are each about one in a hundred or a thousand.
_COMMONEST, _COMMON = 10, 1e-3 / 3


def nuisance_key(language: str, given: Mapping[str, Sequence[Regressors]]) -> str:
    """Stand for a study's language and its own regressors, having refused too many of those."""
    if (width := _count_given(given)) > MAX_REGRESSORS:
        raise InputError(
            f"The study has {width:,} regressors, and the limit is {MAX_REGRESSORS}. Score a wide "
            "space as a model, features:FILES, and partition variance with that."
        )
    digest = hashlib.sha256()
    for run in (run for runs in given.values() for run in runs):
        digest.update(run.values.tobytes() + (b"" if run.times is None else run.times.tobytes()))
    return make_key("story", language=language, regressors=digest.hexdigest())


def count_nuisance(stories: Sequence[Story], given: Mapping[str, Sequence[Regressors]]) -> int:
    return len(NAMES) + _has_marks(stories) + _count_given(given)


def word_nuisance(stories: Sequence[Story], language: str) -> tuple[list[Regressors], bool]:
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
        values = np.zeros((len(is_word), len(NAMES) + marks), dtype=np.float32)
        values[is_word, 0], values[is_word, 1 : len(NAMES)] = 1, table - mean
        values[~is_word, len(NAMES) :] = 1
        regressors.append(Regressors(values))
    return regressors, in_language


def _count_given(given: Mapping[str, Sequence[Regressors]]) -> int:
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
