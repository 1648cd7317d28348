"""EEG, MEG and ECoG files, read by MNE, and the epochs around each word's onset."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lmfmri.arrays import Array, Indices, Mask
from lmfmri.data.recording import Recording, Responses
from lmfmri.data.space import Space
from lmfmri.data.text.files import reading
from lmfmri.data.text.tables import read_table
from lmfmri.errors import InputError

_ON_THE_HEAD, _INSIDE = ("eeg", "mag", "grad"), ("ecog", "seeg", "dbs")
_SAMPLES_AT_ONCE = 5 * 10**7
_PASS_BAND = 1 / 3  # of the latencies' rate; MNE's filter then ends below half of that


class Header(NamedTuple):
    """What a recording says of itself.

    Attributes
    ----------
    parts : the other files that hold its data.
    sensors : by name, where each is on a flat map of the head, if that is known.
    seconds : the time of its last sample.
    """

    file: Path
    parts: tuple[Path, ...]
    sensors: dict[str, list[float] | None]
    bad: tuple[str, ...]
    seconds: float


@dataclass(frozen=True)
class Epochs(Recording):
    """A continuous recording, whose `sensors` are sampled at `latencies` after the `onsets`."""

    parts: tuple[Path, ...]
    sensors: tuple[str, ...]
    bad: tuple[str, ...]
    onsets: Array
    latencies: tuple[float, ...]

    @property
    def files(self) -> list[Path]:
        return [self.file, *self.parts]

    def key_fields(self) -> Any:
        return [
            hashlib.sha256(self.onsets.tobytes()).hexdigest(),
            self.latencies,
            self.bad,
            self.sensors,
        ]

    def moved(self, place_of: Callable[[Path], Path]) -> Self:
        return replace(self, file=place_of(self.file), parts=tuple(map(place_of, self.parts)))

    def read(self, space: Space, channels: Indices, n_rows: int) -> Responses:
        import mne

        raw, names = _open(self.file), self.sensors
        rate, times = raw.info["sfreq"], self.onsets[:, None] + self.latencies
        epochs = np.full((*times.shape, len(names)), np.nan, dtype=np.float32)
        good = [n for n, name in enumerate(names) if name not in self.bad]
        step = max(1, _SAMPLES_AT_ONCE // raw.n_times)
        cutoff = _PASS_BAND / (self.latencies[1] - self.latencies[0])
        for chosen in (good[start : start + step] for start in range(0, len(good), step)):
            with reading(self.file):
                data = raw.get_data([raw.ch_names.index(names[n]) for n in chosen])
            if cutoff < rate / 2:
                data = mne.filter.filter_data(data, rate, None, cutoff, copy=False, verbose="error")
            for n, series in zip(chosen, data, strict=True):
                epochs[..., n] = np.interp(times * rate, np.arange(len(series)), series)
        outside = (times[:, 0] < 0) | (times[:, -1] > raw.times[-1])
        return Responses(epochs.reshape(n_rows, -1), censored=outside | _annotated(raw, times))


def inspect_raw(file: Path) -> Header:
    raw = _open(file)
    kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    sensors = {
        name: _flattened(about["loc"][:3]) if kinds[name] in _ON_THE_HEAD else None
        for name, about in zip(raw.ch_names, raw.info["chs"], strict=True)
        if kinds[name] in _ON_THE_HEAD + _INSIDE
    }
    bad = sorted({*raw.info["bads"], *_marked_bad(file)} & sensors.keys())
    if len(bad) == len(sensors):
        raise InputError(f"{file} has no good EEG, MEG or intracranial sensor.")
    # BrainVision's markers and EEGLAB's samples lie beside the file, under the same stem.
    beside = [file.with_suffix(ending) for ending in (".vmrk", ".fdt")]
    parts = [file.with_name(Path(each).name) for each in raw.filenames if each] + beside
    others = dict.fromkeys(each for each in parts if each != file and each.is_file())
    return Header(file, tuple(others), sensors, tuple(bad), float(raw.times[-1]))


def _open(file: Path) -> Any:
    import mne

    with reading(file):
        return mne.io.read_raw(file, verbose="error")


def _marked_bad(file: Path) -> list[str]:
    """Return the sensors that a BIDS table beside the file marks as bad."""
    table = file.with_name(re.sub(r"(_desc-[^_]+)?_[^_]+$", "", file.name) + "_channels.tsv")
    if not table.is_file():
        return []
    columns = read_table(table, {"name": ["name"], "status": ["status"]}, ["name"]).columns
    pairs = zip(columns["name"], columns.get("status", []), strict=False)
    return [name for name, status in pairs if status.casefold() == "bad"]


def _annotated(raw: Any, times: Array) -> Mask:
    """Mark the (words, latencies) that touch a stretch which is annotated as bad."""
    marked = np.zeros(len(times), dtype=bool)
    for each in raw.annotations:
        if each["description"].casefold().startswith("bad"):
            start = each["onset"] - raw.first_time
            marked |= (times[:, -1] >= start) & (times[:, 0] <= start + each["duration"])
    return marked


def _flattened(place: Array) -> list[float] | None:
    """Project a place on the head from above, so that its angle from the top is its radius."""
    if not (np.isfinite(place).all() and place.any()):
        return None
    around, from_top = np.arctan2(place[1], place[0]), np.arctan2(np.hypot(*place[:2]), place[2])
    return [round(float(from_top * f(around)), 4) for f in (np.cos, np.sin)]
