"""An fMRI recording: a BOLD file, with its confounds and any single repeats that it keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from lmfmri.arrays import Array, Indices
from lmfmri.data.fmri.bold import read_bold
from lmfmri.data.fmri.cleaning import clean
from lmfmri.data.fmri.confounds import read_confounds
from lmfmri.data.fmri.images import companions
from lmfmri.data.recording import Recording, Responses
from lmfmri.data.space import Space
from lmfmri.data.text.files import kind_of, reading
from lmfmri.data.text.matrices import ARRAY_READERS
from lmfmri.errors import InputError

_REPEATS = "individual_repeats"  # (repeats, scans, channels), as LeBel et al. name it


@dataclass(frozen=True)
class BoldRecording(Recording):
    """A BOLD file, of which the first `skip` scans are not used.

    Attributes
    ----------
    table : its table of confounds, if the study needs one.
    confounds : the columns of that to regress out; with None, all.
    censor : by column of that, the value above which a scan is left out.
    is_test : whether it is of a held-out test story, whose repeats give a noise ceiling.
    """

    table: Path | None = None
    confounds: tuple[str, ...] | None = ()
    censor: dict[str, float] = field(default_factory=dict)
    skip: int = 0
    is_test: bool = False

    @property
    def files(self) -> list[Path]:
        return companions(self.file)

    @property
    def tables(self) -> list[Path]:
        return [self.table] if self.table else []

    def key_fields(self) -> Any:
        is_plain = not (self.censor or self.skip or self.is_test)
        return None if is_plain else [self.censor, self.skip, self.is_test, self.confounds]

    def moved(self, place_of: Callable[[Path], Path]) -> Self:
        return replace(self, file=place_of(self.file), table=self.table and place_of(self.table))

    def read(self, space: Space, channels: Indices, n_rows: int) -> Responses:
        bold, used = read_bold(self.file, channels, space), slice(self.skip, self.skip + n_rows)
        confounds = censored = None
        if self.table and self.confounds != ():
            columns = read_confounds(self.table, self.confounds or (), len(bold))
            confounds = np.column_stack([*columns.values()])[used] if columns else None
        if self.table and self.censor:
            columns = read_confounds(self.table, list(self.censor), len(bold))
            censored = np.any([columns[n][used] > most for n, most in self.censor.items()], axis=0)
        ceiling = self._ceiling(len(bold), space, channels, used) if self.is_test else None
        return Responses(bold[used], confounds, censored, ceiling)

    def _ceiling(self, n_scans: int, space: Space, channels: Indices, used: slice) -> Array | None:
        if kind_of(self.file) not in ARRAY_READERS:
            return None
        with reading(self.file):
            if (repeats := ARRAY_READERS[kind_of(self.file)](self.file).get(_REPEATS)) is None:
                return None
            if repeats.shape[1:] != (n_scans, space.size):
                raise InputError(
                    f"{self.file}: {_REPEATS} has the shape {repeats.shape}; expected repeats x "
                    f"{n_scans} scans x {space.size} channels."
                )
            cleaned = [clean(np.nan_to_num(each[used][:, channels])) for each in repeats]
        return repeats_ceiling(cleaned) if len(cleaned) > 1 else None


def repeats_ceiling(repeats: list[Array]) -> Array:
    """Return the highest R to expect with the mean of these (scans, channels), in each channel.

    This is CCmax of Schoppe et al. (2016). Where the estimated signal is below zero, it is zero.
    """
    n, of_mean = len(repeats), np.mean(repeats, axis=0).var(axis=0)
    signal = (n * of_mean - np.mean([each.var(axis=0) for each in repeats], axis=0)) / (n - 1)
    return np.asarray(np.sqrt(signal.clip(min=0) / np.where(of_mean > 0, of_mean, np.nan)))
