"""One surprisal per whitespace-separated word, in nats.

A sub-word that starts with a space carries the news that the word before has ended. Pimentel and
Meister (2024) move that cost to the word that ends:

    p(word | context) = p(sub-words | context) p(boundary | context, word) / p(boundary | context)
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lmfmri.models.interface import Model, Prediction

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
        predictions = model.predict([" ".join(each) for each in words])
        if predictions is None:
            return None
        values += [_by_word(*pair, corrected) for pair in zip(words, predictions, strict=True)]
    return np.concatenate(values)


def _by_word(words: list[str], prediction: Prediction, corrected: bool) -> NDArray[np.float64]:
    ends = np.cumsum([len(word) + 1 for word in words]) - 1
    owner = np.searchsorted(ends, prediction.starts, "right").clip(max=len(words) - 1)
    sizes = np.bincount(owner, minlength=len(words))
    nats = np.bincount(owner, prediction.nats, len(words)).astype(np.float64)
    if corrected and prediction.boundary_nats is not None:
        nats += np.diff(prediction.boundary_nats[np.cumsum([0, *sizes])])
    return np.where(sizes > 0, nats.clip(min=0), np.nan)
