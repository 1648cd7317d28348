"""The choices that turn a model's activations into a design matrix."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from lmfmri.arrays import Array
from lmfmri.data.clock import Scans
from lmfmri.data.stimulus.features import Features
from lmfmri.data.stimulus.timings import Timings
from lmfmri.data.study import Run
from lmfmri.encoding.design import hrf_matrix, lanczos_matrix
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, Layer, Pooling, Positions
from lmfmri.settings import Settings


class Design(Settings):
    """How a model reads the story, and how its features become regressors. See docs/methods.md."""

    context_tokens: Annotated[int, Field(ge=8)] = 512
    """The longest window that a transformer reads, if it takes as many."""
    context_sentences: NonNegativeInt | None = None
    """At most this many earlier sentences. The paper uses 20."""
    pooling: Pooling = "mean"
    """Over a word's sub-words and, in a study of sentences, over a sentence's words."""
    positions: Positions = "centred"
    """Whether what a word's place in its window adds is taken away. The paper's are "raw"."""
    event: Literal["offset", "onset", "midpoint"] = "offset"
    hrf: Literal["spm", "glover", "fir"] = "spm"
    delays: Annotated[tuple[float, ...], Field(min_length=1, max_length=20)] = (2, 4, 6, 8)
    """In seconds, for "fir"."""
    trim: NonNegativeInt = 0
    """Scans left out of the regression at each end of each run."""
    standardise: bool = False
    """Whether each column is z-scored within each run, as LeBel et al. (2023) do."""

    @property
    def context(self) -> Context:
        return Context(self.context_sentences, self.context_tokens, self.pooling, self.positions)

    @property
    def timing(self) -> list[Any]:
        timing = [self.event, self.hrf, self.delays if self.hrf == "fir" else None]
        return [*timing, "standardised"] if self.standardise else timing

    def key_fields(self) -> dict[str, Any]:
        fields = {
            "context_tokens": self.context_tokens,
            "context_sentences": self.context_sentences,
            "pooling": self.pooling,
            "event": self.event,
            "hrf": self.hrf,
            "delays": self.delays,
            "trim": self.trim,
        }
        if self.standardise:
            fields["standardise"] = True
        return fields if self.positions == "raw" else fields | {"positions": self.positions}

    def n_columns(self, n_features: int) -> int:
        return n_features * (len(self.delays) if self.hrf == "fir" else 1)

    def matrices(self, run: Run, tr: float | None, layers: Sequence[Features]) -> list[Layer]:
        """Return (rows, features) per layer, at the run's `tr`. All must have the same events."""
        if tr and isinstance(run.clock, Scans):
            filters = self._filters(run.story.timings, replace(run.clock, tr=tr), layers[0].times)
            found = [np.hstack([each @ layer.values for each in filters]) for layer in layers]
        elif layers[0].times is None:
            found = [layer.values[run.story.timings.is_word] for layer in layers]
        else:
            raise InputError(f"This study needs a row of features for each {run.clock.unit}.")
        return list(map(_z_scored, found)) if self.standardise else found

    def _filters(self, timings: Timings, clock: Scans, times: Array | None) -> list[Any]:
        """Return the sparse (scans, events) matrices that turn events into regressors."""
        if times is None:
            both = {"offset": timings.offsets, "onset": timings.onsets}
            times = both.get(self.event, (timings.onsets + timings.offsets) / 2)
        events, scans = times - clock.start, clock.tr * np.arange(clock.n)
        if self.hrf == "fir":
            filters = [lanczos_matrix(events + delay, scans) for delay in self.delays]
        else:
            filters = [hrf_matrix(events, scans, self.hrf)]
        return [each.astype(np.float32) for each in filters]


def _z_scored(layer: Layer) -> Layer:
    spread = layer.std(axis=0)
    is_flat = spread <= 1e-6 * np.abs(layer).max(axis=0)  # nothing but rounding
    return np.asarray((layer - layer.mean(axis=0)) / np.where(is_flat, np.inf, spread), np.float32)


def design_grid(**axes: Any) -> list[Design]:
    """Return a `Design` for each combination of the settings that are given as lists."""
    lists = {key: v if isinstance(v, list | range) else [v] for key, v in axes.items()}
    if "delays" in axes and not any(isinstance(each, Sequence) for each in lists["delays"]):
        lists["delays"] = [axes["delays"]]
    if empty := [key for key, values in lists.items() if not values]:
        raise InputError(f"design_grid: {empty[0]} is an empty list.")
    points = (dict(zip(lists, point, strict=True)) for point in product(*lists.values()))
    applicable = (
        {k: v for k, v in point.items() if k != "delays" or point.get("hrf") == "fir"}
        for point in points
    )
    return list(dict.fromkeys(Design(**point) for point in applicable))


def design_labels(designs: Sequence[Design]) -> list[str]:
    """Return what tells each design from the others in a result's name. One alone needs nothing."""
    varied = [key for key in Design.model_fields if len({getattr(d, key) for d in designs}) > 1]

    def label(design: Design, key: str) -> str:
        value = getattr(design, key)
        return f"{key}=" + ("+".join(f"{n:g}" for n in value) if key == "delays" else str(value))

    return [" ".join(label(design, key) for key in varied) for design in designs]
