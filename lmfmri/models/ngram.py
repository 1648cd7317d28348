"""An interpolated, modified Kneser-Ney n-gram model (Chen and Goodman, 1998).

    p(w | h) = (c(hw) - D[c(hw)]) / c(h.) + backoff(h) p(w | h without its first word)

Below the top order, `c` counts the distinct words that precede an n-gram. A start token follows
each full stop, and no n-gram reaches back past one.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from lmfmri.arrays import AnyArray, Indices
from lmfmri.data.stimulus.story import Story
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, Layer
from lmfmri.models.windows import pooling_matrix
from lmfmri.models.word_level import WordLevel, load_tokenizer

MAX_TOKENS = 100_000_000
_STOPS = ".!?。"
_FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)


class KneserNey(WordLevel):
    """An n-gram model with interpolated, modified Kneser-Ney smoothing.

    `tables` has three arrays for each order n.

    `keys{n}` are the sorted n-grams, each as `index of its first n - 1 words * vocabulary + last`.
    `mass{n}` is their discounted probability, and `backoff{n}` is indexed by those first words.
    """

    def __init__(self, tokenizer: Tokenizer, tables: dict[str, AnyArray]) -> None:
        super().__init__(tokenizer)
        self._tables = tables

    @classmethod
    def fit(cls, tokenizer: Tokenizer, ids: Indices, order: int) -> KneserNey:
        """Count the n-grams of a corpus.

        `ids` are documents end to end, each after a start token.
        """
        check_size(len(ids))
        model, size = cls(tokenizer, {}), tokenizer.get_vocab_size()
        ids = model._mark_sentences(ids)
        is_word = ids != model.start
        keys, counts, grams = np.arange(size), np.bincount(ids[is_word], minlength=size), ids
        n_contexts = 1
        for n in range(1, order):
            at = np.flatnonzero(is_word[1:] & (grams[:-1] >= 0)) + 1
            longer, first, inverse, longer_counts = np.unique(
                grams[at - 1] * size + ids[at], True, True, True
            )
            # Only an n-gram that starts a sentence has no word before it, and keeps its count.
            preceding = np.bincount(grams[at[first]], minlength=len(keys))
            model._add_order(n, keys, np.where(preceding > 0, preceding, counts), n_contexts)
            n_contexts, keys, counts = len(keys), longer, longer_counts
            grams = np.full(len(ids), -1)
            grams[at] = inverse
        model._add_order(order, keys, counts, n_contexts)
        return model

    @classmethod
    def load(cls, folder: Path) -> KneserNey:
        return cls(load_tokenizer(folder), load_file(folder / "model.safetensors"))

    def save(self, folder: Path) -> None:
        save_file(self._tables, folder / "model.safetensors")
        self.tokenizer.save(str(folder / "tokenizer.json"))

    def layers(self, story: Story, context: Context) -> list[Layer]:
        """An n-gram has no states, so its one feature is each token's surprisal."""
        ids, offsets = self.encode(story.text)
        (nats,) = self.token_nats([ids])
        return [((pooling_matrix(story, offsets) > 0) @ nats).astype(np.float32)[:, None]]

    def token_nats(self, sequences: Sequence[Indices]) -> list[NDArray[np.float64]]:
        ids, size = self._mark_sentences(np.concatenate(sequences)), self.tokenizer.get_vocab_size()
        p, contexts = np.full(len(ids), 1 / (size - 1)), np.zeros_like(ids)
        for n in range(1, len(self._tables) // 3 + 1):
            keys, mass, backoff = (self._tables[f"{t}{n}"] for t in ("keys", "mass", "backoff"))
            if not len(keys):
                break
            wanted = contexts * size + ids
            at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            found = keys[at] == wanted
            p = np.where(contexts >= 0, found * mass[at] + backoff[contexts] * p, p)
            contexts = np.append(-1, np.where(found, at, -1)[:-1])
        ends = np.cumsum([len(sequence) - 1 for sequence in sequences])
        return np.split(-np.log(p[ids != self.start]), ends[:-1])

    def _mark_sentences(self, ids: Indices) -> Indices:
        stops = [n for stop in _STOPS if (n := self.tokenizer.token_to_id(stop)) is not None]
        return np.insert(ids, np.flatnonzero(np.isin(ids, stops)) + 1, self.start)

    def _add_order(self, n: int, keys: Indices, counts: Indices, n_contexts: int) -> None:
        contexts = keys // self.tokenizer.get_vocab_size()
        discounts = _discounts(counts)[counts.clip(max=3)]
        totals = np.bincount(contexts, counts, n_contexts)
        spare = np.bincount(contexts, discounts, n_contexts)
        self._tables[f"keys{n}"] = keys
        self._tables[f"mass{n}"] = (counts - discounts) / totals[contexts]
        self._tables[f"backoff{n}"] = np.where(totals > 0, spare / totals.clip(min=1), 1)


def check_size(n_tokens: float) -> None:
    if n_tokens > MAX_TOKENS:
        raise InputError(
            f"An n-gram is fitted in memory, to at most {MAX_TOKENS:,} tokens; this text has about "
            f"{n_tokens:,.0f}. Use a smaller corpus."
        )


def _discounts(counts: Indices) -> NDArray[np.float64]:
    """Return what is taken off counts of 0, 1, 2 and more."""
    k, times = np.arange(1, 4), np.bincount(counts.clip(max=5), minlength=6)[1:5]
    if times.all():
        estimates = k - (k + 1) * times[0] / (times[0] + 2 * times[1]) * times[1:] / times[:-1]
        if (estimates > 0).all():
            return np.append(0.0, estimates)
    return np.array(_FALLBACK_DISCOUNTS)
