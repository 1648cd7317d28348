"""The models that a sweep lists, each with the checkpoints to score."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from lmfmri.corpus.splits import CorpusPlan, corpus_report
from lmfmri.data.stimulus.features import read_runs
from lmfmri.data.study import Study
from lmfmri.errors import InputError
from lmfmri.events import Curves
from lmfmri.models.names import ModelId
from lmfmri.models.sources import (
    Source,
    is_transformer,
    resolve_model,
    source_in_memory,
    transformer_size,
)
from lmfmri.results.records import Description
from lmfmri.scoring.extraction import Extraction
from lmfmri.store import Store
from lmfmri.store.keys import key_of_file
from lmfmri.store.software import Software
from lmfmri.sweep.settings import Sweep
from lmfmri.training.job import Job
from lmfmri.training.ngram import NgramJob

_TRANSFORMER_LIBRARIES = ["torch", "transformers", "tokenizers"]
_LIBRARIES = {"lstm": ["torch", "tokenizers"], "ngram": ["tokenizers"]}


@dataclass(frozen=True)
class PlannedModel:
    """A model of a sweep, which gets a result under each design.

    Attributes
    ----------
    sources : by step. The last is the model itself.
    params, facts : its settings, and what else the methods say of it.
    job : its training, if it is trained here.
    """

    id: ModelId
    sources: dict[int, Source]
    params: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    job: Job | None = None

    @property
    def name(self) -> str:
        return str(self.id)

    @property
    def step(self) -> int:
        return max(self.sources)

    @property
    def source(self) -> Source:
        return self.sources[self.step]

    def is_between(self, step: int) -> bool:
        return min(self.sources) < step < self.step

    @property
    def curve(self) -> dict[int, Source]:
        """The sources that make a curve over steps. One alone makes none."""
        return self.sources if len(self.sources) > 1 else {}


def describe(
    store: Store, extraction: Extraction, software: Software, model: PlannedModel
) -> Description:
    """Gather what is stored of a model apart from any brain."""
    source = model.source
    curves: Curves = {}
    for step, each in model.curve.items():
        for name, value in extraction.perplexities(store, each).items():
            if isinstance(value, float):
                curves.setdefault(name, []).append((step, value))
    if model.job:
        curves |= model.job.read_history(store).curves
    uses, unknown = _keys_used(store, extraction, model), extraction.unknown_key(source)
    libraries = _TRANSFORMER_LIBRARIES if is_transformer(source.family) else []
    facts = model.facts | {
        "software": software.used(_LIBRARIES.get(source.family, libraries), uses)
    }
    if window := extraction.window_key(source):
        facts["n_positions"] = store.read_json(window)
    return Description(
        model=model.name,
        family=source.family,
        trained=source.trained,
        source=source.key,
        metrics=extraction.perplexities(store, source)
        | {"n_unknown": unknown and store.read_json(unknown)},
        params=model.params,
        curves=curves,
        step=model.step if source.checkpoint or model.step else None,
        checkpoint=source.checkpoint,
        facts=facts,
        uses=uses,
    )


def _keys_used(store: Store, extraction: Extraction, model: PlannedModel) -> list[str]:
    keys = [model.job.key if model.job else None]
    for source in model.sources.values():
        keys += [source.checkpoint, *extraction.keys(source)]
        if source.path and source.path.is_relative_to(store.place.local):  # named by its folder
            keys.append(key_of_file(f"{source.path.relative_to(store.place.local)}/"))
    return [key for key in keys if key]


def published_models(
    store: Store, sweep: Sweep, study: Study | None
) -> tuple[list[PlannedModel], list[str]]:
    """Find the models that are not fitted here. The notes name those with the same weights."""
    groups = {name: {0: name} for name in sweep.named_models}
    groups |= {each.model: each.by_step for each in sweep.revisions}
    stories = [run.name for run in study.runs] if study else []
    models, by_weights = [], dict[str, list[str]]()
    for name, names in groups.items():
        sources = {
            step: resolve_model(store, n, sweep.precision, stories) for step, n in names.items()
        }
        models.append(_published(name, sources, study))
        for step, source in sources.items():
            if source.weights:
                by_weights.setdefault(source.weights, []).append(names[step])
    models += [
        _published(each.name, {0: source_in_memory(each)}, study) for each in sweep.in_memory
    ]
    repeats = [names for names in by_weights.values() if len(set(names)) > 1]
    return models, [f"These have identical weights: {', '.join(names)}." for names in repeats]


def _published(name: str, sources: dict[int, Source], study: Study | None) -> PlannedModel:
    last, facts = sources[max(sources)], dict[str, Any]()
    if not last.reads_text:
        if study is None:
            raise InputError(f"{name} can only be scored against a study.")
        for run in read_runs(last.files, [run.story.timings for run in study.runs]):
            sources = {0: replace(last, n_features=run.values.shape[1])}
            facts["own_times"] = run.times is not None
    params = (
        {"precision": last.precision, "weights_hash": last.weights} if last.has_tokenizer else {}
    )
    if last.in_memory and last.in_memory.version:
        params["version"] = last.in_memory.version
    width, layers = transformer_size(last.path) if last.path else (0, 0)
    if width and layers:
        facts["size"] = {"width": width, "layers": layers}
    return PlannedModel(ModelId.parse(name), sources, params, facts)


def ngram_model(job: NgramJob) -> PlannedModel:
    source = Source.of_checkpoint(job.key, "ngram", trained=True)
    return PlannedModel(
        ModelId(job.settings.name), {1: source}, job.settings.model_dump(exclude={"name"})
    )


def trained_model(store: Store, job: Job, steps: list[int]) -> PlannedModel:
    params = job.settings.params() | {"stopped_early": max(steps) < job.n_steps(store)}
    sources = {step: _checkpoint(job, step) for step in steps}
    return PlannedModel(ModelId(job.settings.name), sources, params, _size_facts(job), job)


def untrained_model(job: Job) -> PlannedModel:
    settings, source = job.settings, _checkpoint(job, 0)
    if settings.start:  # its step 0 is the published model
        source = source.with_random_weights(settings.seed)
    return PlannedModel(
        ModelId(settings.name).twin(), {0: source}, settings.params(), _size_facts(job)
    )


def with_choices(store: Store, models: list[PlannedModel]) -> list[PlannedModel]:
    """Mark as `chosen` each search's finished training with the lowest last validation loss."""
    ranks: dict[str, list[tuple[bool, float, str]]] = {}
    for model in models:
        if model.job and (search := model.job.settings.search):
            losses = dict(model.job.read_history(store).curves["validation_loss"])
            rank = (model.params["stopped_early"], losses.get(model.step, math.inf), model.name)
            ranks.setdefault(search, []).append(rank)
    chosen = {min(each)[-1] for each in ranks.values()}
    return [
        replace(m, params=m.params | {"chosen": m.name in chosen}) if "search" in m.params else m
        for m in models
    ]


def with_corpus(store: Store, corpus: CorpusPlan, model: PlannedModel) -> PlannedModel:
    """Add what a trained model's set holds, once the corpus is stored."""
    name, sizes = model.params["corpus"], corpus_report(store, corpus.key)["bytes"]
    sources = []
    if name != "wikipedia" and sizes["xlarge"]:
        sources.append(corpus.settings.books)
    if name in ("wikipedia", "full") and sizes["wikipedia"]:
        sources.append(corpus.settings.wikipedia)
    facts = {"corpus_bytes": sizes[name], "corpus_sources": list(map(str, sources))}
    return replace(model, facts=model.facts | facts)


def _checkpoint(job: Job, step: int) -> Source:
    trained = step > 0 or job.settings.start is not None
    return Source.of_checkpoint(job.checkpoint_key(step), job.settings.family, trained=trained)


def _size_facts(job: Job) -> dict[str, Any]:
    return {"n_parameters": job.settings.size.n_parameters}
