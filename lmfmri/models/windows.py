"""Which sub-words belong to which timed token, and which windows of text a model reads."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmfmri.arrays import Indices, Mask
from lmfmri.data.stimulus.story import Story
from lmfmri.models.interface import Pooling


class Window(NamedTuple):
    """The model reads tokens `begin:end`, and its states at `keep:end` are used."""

    begin: int
    keep: int
    end: int


def pooling_matrix(story: Story, offsets: Indices, pooling: Pooling = "mean") -> sparse.csc_array:
    """Return the (timed tokens, sub-words) matrix that pools each token's sub-words.

    `offsets` is (sub-words, 2), in characters. A sub-word that runs on into the next word belongs
    to that word alone, or the earlier one would see it. A token left with no sub-word takes the
    last one before it.
    """
    starts, stops = story.spans.T
    word_starts = np.append(starts[story.timings.is_word], len(story.text))
    next_word = word_starts[np.searchsorted(word_starts, stops)]
    sub_starts, sub_stops = np.maximum.accumulate(offsets, axis=0).T
    end = np.minimum(np.searchsorted(sub_starts, stops), sub_stops.searchsorted(next_word, "right"))
    begin = np.minimum(sub_stops.searchsorted(starts, "right"), end - 1).clip(min=0)
    if pooling in ("first", "last"):
        begin, end = (begin, begin + 1) if pooling == "first" else ((end - 1).clip(min=0), end)
    counts = end - begin
    rows = np.repeat(np.arange(len(starts)), counts)
    columns = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts - begin, counts)
    weights = (1 / counts[rows] if pooling == "mean" else np.ones(len(rows))).astype(np.float32)
    return sparse.csc_array((weights, (rows, columns)), shape=(len(starts), len(offsets)))


def count_marked(story: Story, offsets: Indices, marked: Mask) -> int:
    """Count the timed tokens that hold a marked sub-word."""
    return int(np.count_nonzero(pooling_matrix(story, offsets) @ marked))


def plan_windows(
    sentence_ends: Indices, capacity: int, *, causal: bool, earlier_sentences: int | None
) -> list[Window]:
    """Cover tokens `0:sentence_ends[-1]` with windows of at most `capacity`, keeping each once.

    A masked model's window ends with its sentence. Where a causal model's window begins never
    depends on later text, so that not even the length of what follows reaches a word.
    """
    by_sentence = earlier_sentences is not None or not causal
    edges = np.unique([0, *(sentence_ends if by_sentence else sentence_ends[-1:])]).tolist()
    stride = max(1, capacity // (8 if causal and by_sentence else 2))
    windows: list[Window] = []
    for index, stop in enumerate(edges[1:]):
        earliest = 0 if earlier_sentences is None else edges[max(0, index - earlier_sentences)]
        keep = edges[index]
        while keep < stop:
            reach = stop if not causal and stop - keep <= capacity else keep + stride
            begin = max(earliest, reach - capacity)
            end = min(stop, begin + capacity)
            if causal and windows and windows[-1].begin == begin:
                keep = windows.pop().keep
            windows.append(Window(begin, keep, end))
            keep = end
    return windows


def batch_windows(windows: list[Window], n_tokens: int) -> list[list[Window]]:
    """Group windows of like length into batches of about `n_tokens`, padding included."""
    batches: list[list[Window]] = []
    room = 0
    for window in sorted(windows, key=lambda window: window.begin - window.end):
        if not room:
            batches.append([])
            room = max(1, n_tokens // (window.end - window.begin))
        batches[-1].append(window)
        room -= 1
    return batches
