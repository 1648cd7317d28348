"""Features that know nothing of language."""

import hashlib

import numpy as np

from lmfmri.data.stimulus.story import Story
from lmfmri.models.interface import Context, FeaturesOnly, Layer

RANDOM_WIDTH = 768


class WordRate(FeaturesOnly):
    """One for each word, and zero for a punctuation mark."""

    def layers(self, story: Story, context: Context) -> list[Layer]:
        return [story.timings.is_word[:, None].astype(np.float32)]


class RandomEmbeddings(FeaturesOnly):
    """A fixed Gaussian vector per word, seeded by its lower-case spelling."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def layers(self, story: Story, context: Context) -> list[Layer]:
        words, rows = np.unique([token.casefold() for token in story.tokens], return_inverse=True)
        seeds = [int.from_bytes(hashlib.sha256(word.encode()).digest()[:16]) for word in words]
        seeds = [seed + self._seed for seed in seeds]
        vectors = [
            np.random.default_rng(s).standard_normal(RANDOM_WIDTH, np.float32) for s in seeds
        ]
        return [np.stack(vectors)[rows]]
