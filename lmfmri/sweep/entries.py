"""The models that a sweep lists, each with the checkpoints to score."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from lmfmri.actors.features import Stimulus
from lmfmri.data.regressors import read_runs
from lmfmri.data.study import Study
from lmfmri.errors import InputError
from lmfmri.models.sources import UNTRAINED, Source, resolve_model
from lmfmri.report.results import Description
from lmfmri.store import Store
from lmfmri.sweep.settings import Sweep
from lmfmri.training.job import History, Job
from lmfmri.training.ngram import NgramJob


@dataclass(frozen=True)
class Entry:
    """A row of the ranked table. `sources` are by step, and the last one is the model itself."""

    name: str
    sources: dict[int, Source]
    params: dict[str, Any] = field(default_factory=dict)
    history: History | None = None

    @property
    def step(self) -> int:
        return max(self.sources)

    @property
    def source(self) -> Source:
        return self.sources[self.step]


def describe(store: Store, stimulus: Stimulus, entry: Entry) -> Description:
    curves: dict[str, list[tuple[int, float]]] = {}
    for step, source in entry.sources.items() if len(entry.sources) > 1 else ():
        for name, value in _perplexities(store, stimulus, source).items():
            if isinstance(value, float):
                curves.setdefault(name, []).append((step, value))
    if history := entry.history:
        for name in ("train_loss", "validation_loss"):
            curves[name] = list(zip(history.steps, getattr(history, name), strict=True))
    return Description(
        model=entry.name,
        family=entry.source.family,
        trained=entry.source.trained,
        source=entry.source.key,
        metrics=_perplexities(store, stimulus, entry.source)
        | {"n_unknown": stimulus.n_unknown(store, entry.source)},
        params=entry.params,
        curves=curves,
        step=entry.step if entry.source.checkpoint or entry.step else None,
        checkpoint=entry.source.checkpoint,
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


def published_entries(
    store: Store, sweep: Sweep, study: Study | None
) -> tuple[list[Entry], list[str]]:
    """Find the models that are not fitted here. The notes name those with the same weights."""
    groups = {name: {0: name} for name in sweep.named_models}
    groups |= {each.model: each.by_step for each in sweep.revisions}
    entries, by_weights = [], dict[str, list[str]]()
    for model, names in groups.items():
        sources = {step: resolve_model(store, n, sweep.precision) for step, n in names.items()}
        for step, source in sources.items():
            if source.weights:
                by_weights.setdefault(source.weights, []).append(names[step])
            if not source.reads_text:
                if study is None:
                    raise InputError(f"{model} can only be scored against a study.")
                first, *_ = read_runs(source.files, [run.story.timings for run in study.runs])
                sources[step] = replace(source, n_features=first.values.shape[1])
        last = sources[max(sources)]
        params = {"precision": last.precision, "weights_hash": last.weights} if last.path else {}
        entries.append(Entry(model, sources, params))
    repeats = [names for names in by_weights.values() if len(set(names)) > 1]
    return entries, [f"These have identical weights: {', '.join(names)}." for names in repeats]


def ngram_entry(job: NgramJob) -> Entry:
    source = Source.of_checkpoint(job.key, "ngram", trained=True)
    return Entry(job.settings.name, {1: source}, job.settings.model_dump(exclude={"name"}))


def trained_entry(store: Store, job: Job, steps: list[int]) -> Entry:
    params = job.settings.key_fields() | {"stopped_early": max(steps) < job.n_steps(store)}
    sources = {step: checkpoint_source(job, step) for step in steps}
    return Entry(job.settings.name, sources, params, job.read_history(store))


def untrained_entry(job: Job) -> Entry:
    return Entry(
        UNTRAINED + job.settings.name, {0: checkpoint_source(job, 0)}, job.settings.key_fields()
    )


def checkpoint_source(job: Job, step: int) -> Source:
    return Source.of_checkpoint(job.checkpoint_key(step), job.settings.family, trained=step > 0)
