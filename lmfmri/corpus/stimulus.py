"""Recognising the documents that hold a study's story, on which no model may be trained."""

from collections.abc import Sequence

from lmfmri.data.stimulus.story import PHRASE_WORDS, phrases, plain_words

# A long document holds the stimulus if it shares this many separate phrases with it.
_SEPARATE_PHRASES = 5
_SHORT_DOCUMENT_WORDS = 200
_LEAST_WORDS = 4  # a shorter record, such as "he said", is everywhere


class StimulusFinder:
    """A search for the stimulus's passages in a corpus's documents."""

    def __init__(self, stimuli: Sequence[str]) -> None:
        words = [plain_words(text) for text in stimuli]
        self._phrases = set().union(*map(phrases, words))
        self._enough = max(1, min(_SEPARATE_PHRASES, len(self._phrases) // (4 * PHRASE_WORDS)))
        self._short = {
            tuple(each[start : start + size])
            for each in words
            for size in range(_LEAST_WORDS, PHRASE_WORDS)
            for start in range(len(each) - size + 1)
        }

    def is_in(self, words: list[str]) -> bool:
        """Sentences or paragraphs hold the story in pieces, so in those any one phrase counts."""
        if len(words) < PHRASE_WORDS:
            return tuple(words) in self._short
        if len(words) <= _SHORT_DOCUMENT_WORDS:
            return not self._phrases.isdisjoint(phrases(words))
        return len(self._phrases & phrases(words, step=PHRASE_WORDS)) >= self._enough
