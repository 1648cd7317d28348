"""One surprisal per whitespace-separated word, in nats.

A sub-word that starts with a space carries the news that the word before has ended. Pimentel and
Meister (2024) move that cost to the word that ends:

    p(word | context) = p(sub-words | context) p(boundary | context, word) / p(boundary | context)
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lmfmri.data.stimulus.alignment import is_unspaced
from lmfmri.models.interface import Model, Prediction
from lmfmri.models.word_level import WordLevel

_SENTENCES_AT_ONCE = 4096


def word_surprisal(
    model: Model, sentences: Sequence[str], *, corrected: bool = True
) -> NDArray[np.float64] | None:
    """Return the words of all sentences in order, or None if the model predicts no next word.

    Context never crosses a sentence. A word with a piece that the model does not know is NaN.
    """
    values = []
    for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
        words = [sentence.split() for sentence in sentences[start : start + _SENTENCES_AT_ONCE]]
        spaces = [_spaces(each, all_spaced=isinstance(model, WordLevel)) for each in words]
        pieces = [list(map(str.__add__, *pair)) for pair in zip(spaces, words, strict=True)]
        predictions = model.predict(["".join(each) for each in pieces])
        if predictions is None:
            return None
        values += [_by_word(*pair, corrected) for pair in zip(pieces, predictions, strict=True)]
    return np.concatenate(values)


def _spaces(words: list[str], *, all_spaced: bool) -> list[str]:
    """Return what a model reads before each word.

    Spaces in Chinese only say where the words are, and no sub-word model was trained with them.
    """
    spaced = (
        all_spaced or not (is_unspaced(a[-1]) or is_unspaced(b[0])) for a, b in pairwise(words)
    )
    return ["", *(" " if is_spaced else "" for is_spaced in spaced)]


def _by_word(pieces: list[str], prediction: Prediction, corrected: bool) -> NDArray[np.float64]:
    """Sum over sub-words. Each of the `pieces` is a word with any space that comes before it."""
    ends = np.cumsum([len(piece) for piece in pieces])
    owner = np.searchsorted(ends, prediction.starts, "right").clip(max=len(pieces) - 1)
    sizes = np.bincount(owner, minlength=len(pieces))
    nats = np.bincount(owner, prediction.nats, len(pieces)).astype(np.float64)
    if corrected and prediction.boundary_nats is not None:
        # Where no space would be written, no sub-word carries the news of a boundary.
        inner = [piece[0] == " " for piece in pieces[1:]]
        is_marked = [not is_unspaced(pieces[0][0]), *inner, not is_unspaced(pieces[-1][-1])]
        nats += np.diff(np.where(is_marked, prediction.boundary_nats[np.cumsum([0, *sizes])], 0))
    return np.where(sizes > 0, nats.clip(min=0), np.nan)
