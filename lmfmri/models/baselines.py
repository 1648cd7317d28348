"""Features that know nothing of language."""

import hashlib
from collections.abc import Sequence

import numpy as np

from lmfmri.data.story import Story
from lmfmri.models.interface import Context, Layer

RANDOM_WIDTH = 768


class WordRate:
    """One for each word, and zero for a punctuation mark."""

    def layers(self, story: Story, context: Context) -> list[Layer]:
        return [story.timings.is_word[:, None].astype(np.float32)]

    def loss(self, texts: Sequence[str]) -> None:
        return None


class RandomEmbeddings:
    """A fixed Gaussian vector per word, seeded by its lower-case spelling."""

    def layers(self, story: Story, context: Context) -> list[Layer]:
        words, rows = np.unique([token.casefold() for token in story.tokens], return_inverse=True)
        seeds = [int.from_bytes(hashlib.sha256(word.encode()).digest()[:16]) for word in words]
        vectors = [
            np.random.default_rng(s).standard_normal(RANDOM_WIDTH, np.float32) for s in seeds
        ]
        return [np.stack(vectors)[rows]]

    def loss(self, texts: Sequence[str]) -> None:
        return None
