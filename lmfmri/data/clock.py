"""Clocks: when a run's responses were measured."""

from dataclasses import dataclass

from lmfmri.arrays import Array


@dataclass(frozen=True)
class Scans:
    """The clock of an fMRI run.

    `n` scans, `tr` seconds apart. Scan 0 samples the brain at the stimulus time `start`.
    """

    n: int
    tr: float
    start: float = 0.0

    @property
    def end(self) -> float:
        return self.start + self.n * self.tr

    def place_of(self, times: Array) -> Array:
        """Turn stimulus times into scans, with their fractions."""
        return (times - self.start) / self.tr


type Clock = Scans
