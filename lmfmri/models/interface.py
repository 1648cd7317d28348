"""What every model family offers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import Indices
from lmfmri.data.stimulus.story import Story

type Layer = NDArray[np.float32]
type Positions = Literal["centred", "raw"]
type Pooling = Literal["mean", "sum", "first", "last"]


@dataclass(frozen=True)
class Context:
    """How a model reads a story: at most how much at once, and how sub-words are pooled.

    With "centred" `positions`, what a token's place in its window adds to it is taken away.
    """

    sentences: int | None = None
    tokens: int = 512
    pooling: Pooling = "mean"
    positions: Positions = "raw"

    def key_fields(self) -> dict[str, int | str | None]:
        fields: dict[str, int | str | None]
        fields = {"sentences": self.sentences, "tokens": self.tokens, "pooling": self.pooling}
        return fields if self.positions == "raw" else fields | {"positions": self.positions}


@dataclass(frozen=True)
class Loss:
    """The negative log-probability of some text.

    `masked` if tokens saw their right context. `spelling_nats` is the further cost of spelling
    out the words that a word-level model predicts only as unknown.
    """

    nats: float
    n_tokens: int
    n_bytes: int
    masked: bool = False
    spelling_nats: float = 0.0

    @property
    def perplexity(self) -> float:
        return math.exp(min(self.nats / self.n_tokens, 700))

    @property
    def bits_per_byte(self) -> float:
        """Comparable across tokenizers; undefined for a masked loss, which is no likelihood."""
        bits = (self.nats + self.spelling_nats) / math.log(2)
        return math.nan if self.masked else bits / self.n_bytes


@dataclass(frozen=True)
class Prediction:
    """A sentence's tokens: the character at which each starts, and its negative log-probability.

    `nats` is NaN for an unknown token. For a sub-word model, `boundary_nats` has the cost of a
    word boundary before each token and after the last.
    """

    starts: Indices
    nats: NDArray[np.float64]
    boundary_nats: NDArray[np.float64] | None = None


def spelling_nats(words: Sequence[str]) -> float:
    """Charge each byte, and each word's end, as one of 27 equally likely letters."""
    return math.log(27) * sum(len(word.encode()) + 1 for word in words)


class Model(Protocol):
    """What scoring needs of any model."""

    def layers(self, story: Story, context: Context) -> list[Layer]:
        """Return one (timed tokens, width) array per layer, the embedding first."""

    def n_unknown(self, story: Story) -> int:
        """Count the timed tokens of which some part is not in the vocabulary."""

    def loss(self, texts: Sequence[str]) -> Loss | None:
        """Score every token of each text once, or return None if the model predicts nothing."""

    def predict(self, sentences: Sequence[str]) -> list[Prediction] | None:
        """Read each sentence after the start token, or return None if the model is not causal."""


def layers_of_all(model: Model, stories: Sequence[Story], context: Context) -> list[Layer]:
    """Return the layers of stories that are each read alone, end to end: in batches, if it can."""
    if own := getattr(model, "layers_of_all", None):
        return list(own(stories, context))
    by_story = (model.layers(story, context) for story in stories)
    return [np.vstack(parts) for parts in zip(*by_story, strict=True)]


class FeaturesOnly:
    """The base of models that predict nothing."""

    def n_unknown(self, story: Story) -> int:
        return 0

    def loss(self, texts: Sequence[str]) -> None:
        return None

    def predict(self, sentences: Sequence[str]) -> None:
        return None


def normalised(layer: Layer) -> Layer:
    """Divide by the mean L2 norm of the rows."""
    return layer / (float(np.linalg.norm(layer, axis=1).mean(dtype=np.float64)) or 1)
