"""The models that a sweep lists, each with the checkpoints to score."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from lmfmri.actors.features import Stimulus
from lmfmri.corpus.splits import CorpusPlan, corpus_report
from lmfmri.data.regressors import read_runs
from lmfmri.data.study import Study
from lmfmri.errors import InputError
from lmfmri.models.sources import FEATURES, UNTRAINED, Source, resolve_model, transformer_size
from lmfmri.report.results import Description
from lmfmri.store import Store
from lmfmri.store.keys import key_of_file
from lmfmri.store.software import Software
from lmfmri.sweep.settings import Sweep
from lmfmri.training.job import History, Job
from lmfmri.training.ngram import NgramJob

_TRANSFORMER_LIBRARIES = ["torch", "transformers", "tokenizers"]
_LIBRARIES = {"lstm": ["torch", "tokenizers"], "ngram": ["tokenizers"]}
_LIBRARIES |= {family: [] for family in ("glove", "random", "word-rate", FEATURES)}


@dataclass(frozen=True)
class Entry:
    """A row of the ranked table. `sources` are by step, and the last one is the model itself.

    `facts` are for the methods, and `training` is the key of its history.
    """

    name: str
    sources: dict[int, Source]
    params: dict[str, Any] = field(default_factory=dict)
    history: History | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    training: str | None = None

    @property
    def step(self) -> int:
        return max(self.sources)

    @property
    def source(self) -> Source:
        return self.sources[self.step]


def describe(store: Store, stimulus: Stimulus, software: Software, entry: Entry) -> Description:
    curves: dict[str, list[tuple[int, float]]] = {}
    for step, source in entry.sources.items() if len(entry.sources) > 1 else ():
        for name, value in _perplexities(store, stimulus, source).items():
            if isinstance(value, float):
                curves.setdefault(name, []).append((step, value))
    if history := entry.history:
        for name in ("train_loss", "validation_loss"):
            curves[name] = list(zip(history.steps, getattr(history, name), strict=True))
    uses = _keys_used(store, stimulus, entry)
    libraries = _LIBRARIES.get(entry.source.family, _TRANSFORMER_LIBRARIES)
    facts = entry.facts | {"software": software.used(libraries, uses)}
    if window := stimulus.window_key(entry.source):
        facts["n_positions"] = store.read_json(window)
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
        facts=facts,
        uses=uses,
    )


def _keys_used(store: Store, stimulus: Stimulus, entry: Entry) -> list[str]:
    keys = [entry.training]
    for source in entry.sources.values():
        keys += [source.checkpoint, *stimulus.keys(source)]
        if source.path and source.path.is_relative_to(store.place.local):  # named by its folder
            keys.append(key_of_file(f"{source.path.relative_to(store.place.local)}/"))
    return [key for key in keys if key]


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
        facts: dict[str, Any] = {}
        sources = {step: resolve_model(store, n, sweep.precision) for step, n in names.items()}
        for step, source in sources.items():
            if source.weights:
                by_weights.setdefault(source.weights, []).append(names[step])
            if not source.reads_text:
                if study is None:
                    raise InputError(f"{model} can only be scored against a study.")
                first, *_ = read_runs(source.files, [run.story.timings for run in study.runs])
                sources[step] = replace(source, n_features=first.values.shape[1])
                facts["own_times"] = first.times is not None
        last = sources[max(sources)]
        params = {"precision": last.precision, "weights_hash": last.weights} if last.path else {}
        width, layers = transformer_size(last.path) if last.path else (0, 0)
        if width and layers:
            facts["size"] = {"width": width, "layers": layers}
        entries.append(Entry(model, sources, params, facts=facts))
    repeats = [names for names in by_weights.values() if len(set(names)) > 1]
    return entries, [f"These have identical weights: {', '.join(names)}." for names in repeats]


def ngram_entry(job: NgramJob) -> Entry:
    source = Source.of_checkpoint(job.key, "ngram", trained=True)
    return Entry(job.settings.name, {1: source}, job.settings.model_dump(exclude={"name"}))


def trained_entry(store: Store, job: Job, steps: list[int]) -> Entry:
    params = job.settings.key_fields() | {"stopped_early": max(steps) < job.n_steps(store)}
    sources = {step: checkpoint_source(job, step) for step in steps}
    return Entry(job.settings.name, sources, params, job.read_history(store), training=job.key)


def with_corpus(store: Store, corpus: CorpusPlan, entry: Entry) -> Entry:
    """Add what a trained model's set holds, once the corpus is stored."""
    name, sizes = entry.params["corpus"], corpus_report(store, corpus.key)["bytes"]
    sources = []
    if name != "wikipedia" and sizes["xlarge"]:
        sources.append(corpus.settings.books)
    if name in ("wikipedia", "full") and sizes["wikipedia"]:
        sources.append(corpus.settings.wikipedia)
    facts = {"corpus_bytes": sizes[name], "corpus_sources": list(map(str, sources))}
    return replace(entry, facts=facts)


def untrained_entry(job: Job) -> Entry:
    return Entry(
        UNTRAINED + job.settings.name, {0: checkpoint_source(job, 0)}, job.settings.key_fields()
    )


def checkpoint_source(job: Job, step: int) -> Source:
    return Source.of_checkpoint(job.checkpoint_key(step), job.settings.family, trained=step > 0)
