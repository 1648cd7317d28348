"""GloVe's fit by AdaGrad, with the update of Stanford's program.

Minimises the sum over pairs of `f(x) (w_i . c_j + b_i + b_j - log x)^2 / 2`, where `x` is the
pair's count and `f(x) = min(1, x / 10)^0.75`. Blocks that share no word run side by side, so the
result does not depend on the number of threads.
"""

import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numba
import numpy as np

from lmfmri.arrays import AnyArray, Arrays
from lmfmri.corpus.tokenizer import END_OF_TEXT
from lmfmri.corpus.tokens import TokenSet
from lmfmri.models.vectors import VECTORS_FILE, write_vectors
from lmfmri.store import Store
from lmfmri.training.cooccurrence import PAIR, count_pairs, map_blocks

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

type Blocks = list[list[AnyArray]]

X_MAX, POWER = 10.0, 0.75
_MAX_GRADIENT = 100.0
_HOLD_OUT_ONE_IN = 200
_TIMED_PAIRS, _TIMED_WORDS = 200_000, 1000  # a block's words stay in cache


class GloveLearner:
    """GloVe in training, an epoch to a step. `weights` is (word or context, vocabulary, width)."""

    def __init__(self, settings: Training, words: list[str], blocks: Blocks, threads: int) -> None:
        self._settings, self._words, self._threads = settings, words, threads
        # Blocks are shuffled, so their first pairs are a random sample.
        ends = np.ceil(np.cumsum([len(b) for row in blocks for b in row]) / _HOLD_OUT_ONE_IN)
        cuts = np.diff(ends, prepend=0).astype(int).reshape(len(blocks), -1)
        self.pairs = [[b[cuts[i, j] :] for j, b in enumerate(row)] for i, row in enumerate(blocks)]
        self.held_out = np.concatenate(
            [b[: cuts[i, j]] for i, row in enumerate(blocks) for j, b in enumerate(row)]
        )
        rng, shape = np.random.default_rng(settings.seed), (2, len(words), settings.width)
        self.weights = (rng.random(shape, np.float32) - 0.5) / settings.width
        self.biases = (rng.random(shape[:2], np.float32) - 0.5) / settings.width
        self._squares, self._bias_squares = np.ones_like(self.weights), np.ones_like(self.biases)

    @classmethod
    def from_store(
        cls, settings: Training, tokens: TokenSet, store: Store, key: str, threads: int
    ) -> GloveLearner:
        """Return a learner on the stored pairs.

        `key` is where the counts of pairs are kept.
        """
        vocabulary, window = tokens.tokenizer(store).get_vocab(), settings.context
        if not store.has(key):
            with store.publish(key) as draft:
                stream, separator = tokens.stream(store), vocabulary[END_OF_TEXT]
                count_pairs(draft, stream, len(vocabulary), window, separator, threads)
        words = sorted(vocabulary, key=vocabulary.__getitem__)
        return cls(settings, words, map_blocks(store.path(key)), threads)

    def advance(self, step: int) -> float:
        n, rng = len(self.pairs), np.random.default_rng([self._settings.seed, step])
        rate, cost = np.float32(self._settings.learning_rate), 0.0
        arrays = (self.weights, self._squares, self.biases, self._bias_squares)

        with ThreadPoolExecutor(self._threads) as pool:
            for shift in rng.permutation(n):
                blocks = [self.pairs[group][(group + shift) % n] for group in range(n)]
                cost += sum(pool.map(lambda block: _fit_block(block, *arrays, rate), blocks))
        return cost / sum(len(block) for row in self.pairs for block in row)

    def validate(self) -> float:
        """Return the cost per held-out pair. Another text's counts would be on another scale."""
        error, weight = _errors(self.held_out, self.weights, self.biases)
        return float(np.mean(weight * error**2) / 2)

    def state(self) -> Arrays:
        return {
            name: getattr(self, name) for name in ("weights", "biases", "_squares", "_bias_squares")
        }

    def restore(self, state: Arrays) -> None:
        vars(self).update(state)

    def export(self, folder: Path) -> None:
        write_vectors(folder / VECTORS_FILE, self._words, self.weights.sum(axis=0))


def seconds_per_pair(settings: Training) -> float:
    """Time an epoch over made-up pairs, on one thread."""
    pairs, n_words = np.ones(_TIMED_PAIRS, PAIR), min(settings.vocabulary, _TIMED_WORDS)
    pairs["word"], pairs["context"] = np.random.default_rng(0).integers(
        n_words, size=(2, len(pairs))
    )
    learner = GloveLearner(settings, [""] * n_words, [[pairs]], threads=1)
    return min(timeit.repeat(lambda: learner.advance(0), number=1, repeat=2)) / len(pairs)


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _error(pair: Any, weights: AnyArray, biases: AnyArray) -> tuple[float, float]:
    """Return a pair's error and its weight."""
    word, context = weights[0, pair["word"]], weights[1, pair["context"]]
    product = np.float32(0)
    for k in range(len(word)):
        product += word[k] * context[k]
    error = product + biases[0, pair["word"]] + biases[1, pair["context"]] - np.log(pair["count"])
    return error, min(1.0, pair["count"] / X_MAX) ** POWER


@numba.njit(
    nogil=True, cache=True, fastmath={"afn", "arcp", "contract", "ninf", "nsz"}, error_model="numpy"
)
def _fit_block(
    pairs: AnyArray,
    weights: AnyArray,
    squares: AnyArray,
    biases: AnyArray,
    bias_squares: AnyArray,
    rate: np.float32,
) -> float:
    cost, limit = 0.0, np.float32(_MAX_GRADIENT)
    for pair in pairs:
        i, j = pair["word"], pair["context"]
        error, weight = _error(pair, weights, biases)
        cost += 0.5 * weight * error * error
        slope = np.float32(weight * error)
        word, context, word_squares, context_squares = (
            weights[0, i],
            weights[1, j],
            squares[0, i],
            squares[1, j],
        )
        for k in range(len(word)):
            to_word = rate * min(max(slope * context[k], -limit), limit)
            to_context = rate * min(max(slope * word[k], -limit), limit)
            word[k] -= to_word / np.sqrt(word_squares[k])
            context[k] -= to_context / np.sqrt(context_squares[k])
            word_squares[k] += to_word * to_word
            context_squares[k] += to_context * to_context
        for side, index in ((0, i), (1, j)):
            biases[side, index] -= slope / np.sqrt(bias_squares[side, index])
            bias_squares[side, index] += slope * slope
    return cost


@numba.njit(nogil=True, cache=True)
def _errors(pairs: AnyArray, weights: AnyArray, biases: AnyArray) -> AnyArray:
    found = np.empty((2, len(pairs)))
    for n in range(len(pairs)):
        found[0, n], found[1, n] = _error(pairs[n], weights, biases)
    return found
