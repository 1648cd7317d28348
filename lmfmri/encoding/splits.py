"""How a subject's rows are cut into the folds that cross-validation leaves out.

A row is a scan, a word or a sentence. A stored subject has its folds' rows end to end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from lmfmri.arrays import Array, Indices


class Part(NamedTuple):
    """The rows `start:stop` of one of a subject's recordings."""

    recording: int
    start: int
    stop: int


type Fold = tuple[Part, ...]


class Holdout(NamedTuple):
    """The last `n_test` folds are only tested on, each in so many `stretches`.

    The stretches' scores average to the fold's R, and their spread gives its uncertainty.
    """

    n_test: int
    stretches: int


def count_training_folds(n_folds: int, holdout: Holdout | None) -> int:
    """Return how many folds, from the first on, are ever trained on."""
    return n_folds - holdout.n_test if holdout else n_folds


@dataclass(frozen=True)
class Splits:
    """A subject's folds. In the methods, `trim` rows are left out at each end of each recording.

    Attributes
    ----------
    runs, run_rows : each recording's place among the study's runs, and its length.
    labels : for each test score, which part of the study's stimulus it is of. Subjects' scores
        with one label share their luck.
    holdout : None if each fold is the test in turn.
    in_time : False if the parts are sentences or passages, whose order means nothing.
    censored : the stored rows that enter no fit and no score.
    """

    runs: tuple[int, ...]
    run_rows: tuple[int, ...]
    folds: tuple[Fold, ...]
    labels: tuple[int, ...]
    holdout: Holdout | None = None
    in_time: bool = True
    censored: tuple[int, ...] = ()

    @property
    def parts(self) -> list[Part]:
        return [part for fold in self.folds for part in fold]

    @property
    def n_train(self) -> int:
        """The number of folds, from the first on, that are ever trained on."""
        return count_training_folds(len(self.folds), self.holdout)

    @property
    def tested_folds(self) -> list[int]:
        """The fold of each test score."""
        n_test, stretches = self.holdout or (len(self.folds), 1)
        return np.repeat(np.arange(len(self.folds))[-n_test:], stretches).tolist()

    def key_fields(self) -> list[Any] | None:
        """Return what a stored subject's key does not say. A plain study has nothing."""
        in_order = self.runs == tuple(range(len(self.runs)))
        one_part_each = len(self.parts) == len(self.folds)
        if in_order and one_part_each and self.in_time and not (self.holdout or self.censored):
            return None
        return [self.runs, list(map(len, self.folds)), self.holdout, self.in_time, self.censored]

    def uncensored(self) -> Splits:
        return replace(self, censored=())

    def stored_sizes(self) -> list[int]:
        """Return each fold's number of rows in a stored subject."""
        return [sum(part.stop - part.start for part in fold) for fold in self.folds]

    def sizes(self, trim: int = 0) -> list[int]:
        return [len(rows) for rows in self.stored_rows(trim)]

    def stored_rows(self, trim: int = 0) -> list[Indices]:
        """Return the places in a stored subject of the rows that each fold uses."""
        recording, row = self._origins()
        used = (row >= trim) & (row < np.take(self.run_rows, recording) - trim)
        used[list(self.censored)] = False
        edges = np.cumsum(self.stored_sizes())[:-1]
        return [rows[used[rows]] for rows in np.split(np.arange(len(row)), edges)]

    def of_runs(self, runs: Sequence[Array], trim: int = 0) -> list[Array]:
        """Cut each fold out of the (rows, columns) of the study's runs."""
        recording, row = self._origins()
        folds = []
        for stored in self.stored_rows(trim):
            pieces = [
                _take(runs[self.runs[number]], row[list(own)])
                for number, own in groupby(stored.tolist(), key=recording.__getitem__)
            ]
            # The solver centres a fold as a whole, but each recording has a level of its own.
            folds.append(
                np.vstack([p - p.mean(axis=0) for p in pieces]) if pieces[1:] else pieces[0]
            )
        return folds

    def of_series(self, series: Array, trim: int = 0) -> list[Array]:
        """Cut a stored subject's (voxels, rows) into each fold's (rows, voxels)."""
        return [_take(series.T, rows) for rows in self.stored_rows(trim)]

    def by_label(self, scores: Array, n_labels: int) -> Array:
        """Turn (test scores, ...) into (labels, ...), with NaN for those that this lacks."""
        found, labels = np.full((n_labels, *scores.shape[1:]), np.nan), np.array(self.labels)
        for label in set(self.labels):
            found[label] = scores[labels == label].mean(axis=0)
        return found

    def _origins(self) -> tuple[Indices, Indices]:
        """Return each stored row's recording, and its place in that."""
        recording, start, stop = np.array(self.parts).T
        lengths = stop - start
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - stop, lengths)
        return np.repeat(recording, lengths), places


def _take(values: Array, rows: Indices) -> Array:
    """Return these rows, without a copy if they are consecutive."""
    return values[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else values[rows]
