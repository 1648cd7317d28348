"""The models that a sweep lists, each with the checkpoints to score."""

import math
from dataclasses import dataclass, field
from typing import Any

from lmfmri.actors.features import Stimulus
from lmfmri.models.sources import UNTRAINED, Source
from lmfmri.report.results import Description
from lmfmri.store import Store, make_key
from lmfmri.training.job import History, Job
from lmfmri.training.ngram import NgramJob


@dataclass(frozen=True)
class Entry:
    """A row of the ranked table. `sources` are by step, and the last one is the model itself."""

    name: str
    sources: dict[int, Source]
    params: dict[str, Any] = field(default_factory=dict)
    history: History | None = None
    checkpoint: str | None = None

    @property
    def step(self) -> int:
        return max(self.sources)

    @property
    def source(self) -> Source:
        return self.sources[self.step]


def describe(store: Store, stimulus: Stimulus, entry: Entry) -> Description:
    curves: dict[str, list[tuple[int, float]]] = {}
    if history := entry.history:
        for step, source in entry.sources.items():
            for name, value in _perplexities(store, stimulus, source).items():
                if isinstance(value, float):
                    curves.setdefault(name, []).append((step, value))
        for name in ("train_loss", "validation_loss"):
            curves[name] = list(zip(history.steps, getattr(history, name), strict=True))
    return Description(
        model=entry.name,
        family=entry.source.family,
        trained=entry.source.trained,
        source=entry.source.key,
        metrics=_perplexities(store, stimulus, entry.source),
        params=entry.params,
        curves=curves,
        step=entry.step if entry.checkpoint else None,
        checkpoint=entry.checkpoint,
    )


def _perplexities(store: Store, stimulus: Stimulus, source: Source) -> dict[str, Any]:
    losses = stimulus.losses(store, source)
    story = losses.get("story")
    held_out = losses.get("test", story)
    return {
        "perplexity": held_out.perplexity if held_out else math.nan,
        "bits_per_byte": held_out.bits_per_byte if held_out else math.nan,
        "story_perplexity": story.perplexity if story else math.nan,
        "masked": bool(story and story.masked),
        "perplexity_text": ("test" if "test" in losses else "story") if held_out else None,
    }


def ngram_entry(store: Store, job: NgramJob) -> Entry:
    source = Source(make_key("model", checkpoint=job.key), "ngram", True, store.path(job.key))
    params = job.settings.model_dump(exclude={"name"})
    return Entry(job.settings.name, {1: source}, params, checkpoint=job.key)


def trained_entry(store: Store, job: Job, steps: list[int]) -> Entry:
    entry = _entry(store, job, job.settings.name, steps, job.read_history(store))
    entry.params["stopped_early"] = entry.step < job.n_steps(store)
    return entry


def untrained_entry(store: Store, job: Job) -> Entry:
    return _entry(store, job, UNTRAINED + job.settings.name, [0], None)


def _entry(store: Store, job: Job, name: str, steps: list[int], history: History | None) -> Entry:
    keys = {step: job.checkpoint_key(step) for step in steps}
    sources = {
        step: Source(
            make_key("model", checkpoint=key), job.settings.family, step > 0, store.path(key)
        )
        for step, key in keys.items()
    }
    return Entry(name, sources, job.settings.described(), history, keys[max(steps)])
