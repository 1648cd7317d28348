"""How a study's scans are cut into the folds that cross-validation leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmfmri.arrays import Array


@dataclass(frozen=True)
class Fold:
    """The scans `start:stop` of a run."""

    run: int
    start: int
    stop: int

    def __str__(self) -> str:
        return f"Run {self.run + 1}, scans {self.start} to {self.stop}"


@dataclass(frozen=True)
class Splits:
    """A study's folds, in order. `run_scans` has the length of each run.

    In the methods, `trim` is the number of scans to leave out at each end of each run.
    """

    folds: list[Fold]
    run_scans: list[int]

    def kept(self, trim: int = 0) -> list[slice]:
        """Return each fold's scans, counted in its run."""
        return [
            slice(max(fold.start, trim), min(fold.stop, self.run_scans[fold.run] - trim))
            for fold in self.folds
        ]

    def sizes(self, trim: int = 0) -> list[int]:
        return [scans.stop - scans.start for scans in self.kept(trim)]

    def of_runs(self, runs: Sequence[Array], trim: int = 0) -> list[Array]:
        """Cut each fold out of its run's (scans, columns)."""
        pairs = zip(self.folds, self.kept(trim), strict=True)
        return [runs[fold.run][scans] for fold, scans in pairs]

    def of_series(self, series: Array, trim: int = 0) -> list[Array]:
        """Cut a stored subject's (voxels, folds end to end) into each fold's (scans, voxels)."""
        whole = np.split(series.T, np.cumsum(self.sizes())[:-1])
        return [
            values[scans.start - fold.start : scans.stop - fold.start]
            for values, fold, scans in zip(whole, self.folds, self.kept(trim), strict=True)
        ]
