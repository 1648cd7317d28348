"""A recording: one subject's responses to one run, as they lie in the user's files."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from lmfmri.arrays import AnyArray, Array, Indices, Mask
from lmfmri.data.space import Space


class Responses(NamedTuple):
    """A recording's raw (rows, channels), in which a missing row is NaN.

    Attributes
    ----------
    confounds : (rows, columns) to regress out.
    censored : the rows that the study leaves out, although they have values.
    ceiling : each channel's noise ceiling, if the values are a mean over repeats that are kept.
    """

    values: AnyArray
    confounds: Array | None = None
    censored: Mask | None = None
    ceiling: Array | None = None


@dataclass(frozen=True)
class Recording(ABC):
    """Where the responses are, and how to read them. Each shape of study has its own kind."""

    file: Path

    @property
    def files(self) -> list[Path]:
        """All that hold the responses themselves."""
        return [self.file]

    @property
    def tables(self) -> list[Path]:
        """Any further files that reading needs."""
        return []

    @abstractmethod
    def key_fields(self) -> Any:
        """Return all besides its files that can change what is read, or None if nothing can."""

    @abstractmethod
    def read(self, space: Space, channels: Indices, n_rows: int) -> Responses: ...

    def moved(self, place_of: Callable[[Path], Path]) -> Self:
        """Return this as another node sees it."""
        return replace(self, file=place_of(self.file))
