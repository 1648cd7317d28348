"""Clocks: what a row of a run's responses is, and when it was measured."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from lmfmri.arrays import Array


@dataclass(frozen=True, order=True)
class Scans:
    """The clock of an fMRI run.

    `n` scans, `tr` seconds apart. Scan 0 samples the brain at the stimulus time `start`.
    """

    unit: ClassVar[str] = "scan"

    n: int
    tr: float
    start: float = 0.0

    @property
    def end(self) -> float:
        return self.start + self.n * self.tr

    @property
    def row_seconds(self) -> float:
        return self.tr

    def place_of(self, times: Array) -> Array:
        """Turn stimulus times into scans, with their fractions."""
        return (times - self.start) / self.tr

    def blocks(self, n_blocks: int, gap: float) -> list[tuple[int, int]]:
        """Return the start and stop of each block, which ends `gap` seconds before the next."""
        dropped = math.ceil(gap / self.tr - 1e-9)
        return [(start, stop - dropped) for start, stop in _even_blocks(self.n, n_blocks)]

    def key_fields(self) -> list[Any]:
        return [self.n, self.start]


@dataclass(frozen=True)
class Words:
    """The clock of a run with one response to each word, from a `window` around its onset.

    `onsets` has the words as close together as they are in any recording.
    """

    unit: ClassVar[str] = "word"

    onsets: tuple[float, ...]
    window: tuple[float, float]

    @property
    def n(self) -> int:
        return len(self.onsets)

    @property
    def row_seconds(self) -> float:
        return float(np.ptp(self.onsets)) / self.n

    def blocks(self, n_blocks: int, gap: float) -> list[tuple[int, int]]:
        """Return the start and stop of each block. No window of one overlaps any of the next."""
        onsets, apart = np.array(self.onsets), max(gap, self.window[1] - self.window[0])
        ends = np.append(onsets, np.inf) - apart
        return [
            (start, min(stop, int(onsets.searchsorted(ends[stop], "right"))))
            for start, stop in _even_blocks(self.n, n_blocks)
        ]

    def key_fields(self) -> list[Any]:
        return [self.unit]


@dataclass(frozen=True)
class Sentences:
    """The clock of a study with one response to each sentence, and no time.

    `places` has each sentence's place in its group, from 0.
    """

    unit: ClassVar[str] = "sentence"

    places: tuple[int, ...]

    @property
    def n(self) -> int:
        return len(self.places)

    def key_fields(self) -> list[Any]:
        return [self.unit, self.places]


type Clock = Scans | Words | Sentences


def _even_blocks(n_rows: int, n_blocks: int) -> list[tuple[int, int]]:
    sizes = map(len, np.array_split(np.arange(n_rows), min(n_blocks, n_rows)))
    return list(pairwise(np.cumsum([0, *sizes]).tolist()))
