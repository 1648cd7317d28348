"""What the LSTM and the n-gram share: whole words, some of them unknown."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from lmfmri.arrays import Indices
from lmfmri.corpus.tokenizer import END_OF_TEXT, UNKNOWN
from lmfmri.data.stimulus.story import Story
from lmfmri.models.interface import Loss, Prediction, spelling_nats
from lmfmri.models.windows import count_marked


def load_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


class WordLevel(ABC):
    """What the models with a vocabulary of whole words share."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.encode_special_tokens = True
        self.tokenizer = tokenizer
        self.start, self._unknown = (tokenizer.token_to_id(t) or 0 for t in (END_OF_TEXT, UNKNOWN))

    @abstractmethod
    def token_nats(self, sequences: Sequence[Indices]) -> list[NDArray[np.float64]]:
        """Return the negative log-probability of each id after a sequence's first."""

    def encode(self, text: str) -> tuple[Indices, Indices]:
        """Return the ids after the start token's, and the offsets of all but that one."""
        encoding = self.tokenizer.encode(text)
        offsets = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2)
        return np.array([self.start, *encoding.ids]), offsets

    def n_unknown(self, story: Story) -> int:
        ids, offsets = self.encode(story.text)
        return count_marked(story, offsets, ids[1:] == self._unknown)

    def loss(self, texts: Sequence[str]) -> Loss:
        encoded = [self.encode(text) for text in texts]
        nats = np.concatenate(self.token_nats([ids for ids, _ in encoded]))
        unknown = [
            text[start:stop]
            for text, (ids, offsets) in zip(texts, encoded, strict=True)
            for start, stop in offsets[ids[1:] == self._unknown]
        ]
        n_bytes = sum(len(text.encode()) for text in texts)
        return Loss(float(nats.sum()), len(nats), n_bytes, spelling_nats=spelling_nats(unknown))

    @cached_property
    def lead(self) -> list[int]:
        """The ids that are read between the start token and a sentence: here, a full stop."""
        return [] if (stop := self.tokenizer.token_to_id(".")) is None else [stop]

    def predict(self, sentences: Sequence[str]) -> list[Prediction]:
        lead = self.lead
        encoded = [self.encode(sentence) for sentence in sentences]
        scores = self.token_nats([np.insert(ids, 1, lead) for ids, _ in encoded])
        return [
            Prediction(offsets[:, 0], np.where(ids[1:] == self._unknown, np.nan, nats[len(lead) :]))
            for (ids, offsets), nats in zip(encoded, scores, strict=True)
        ]
