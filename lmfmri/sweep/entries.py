"""The models that a sweep lists, each with the checkpoints to score."""

from dataclasses import dataclass, field
from typing import Any

from lmfmri.models.sources import UNTRAINED, Source
from lmfmri.store import Store, make_key
from lmfmri.training.job import History, Job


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
