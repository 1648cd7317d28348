"""A sweep with its inputs read and checked, and its keys worked out. Nothing long happens here."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from lmfmri.actors.capacity import Capacity, Node, allowed_cpus
from lmfmri.actors.resources import Resources
from lmfmri.actors.runtime import Runtime
from lmfmri.arrays import Mask
from lmfmri.corpus.splits import CorpusPlan, plan_corpus
from lmfmri.data.fmri.bold import read_labels
from lmfmri.data.group_mask import with_group_mask
from lmfmri.data.shapes.common import MIN_FOLD_ROWS
from lmfmri.data.study import Study, load_study
from lmfmri.data.subject import subject_keys
from lmfmri.encoding.alphas import PAPER_ALPHAS
from lmfmri.encoding.operators import solver_budget_gb
from lmfmri.encoding.sizing import Shape
from lmfmri.erp.comparison import plan_trials
from lmfmri.erp.trials.selection import Trials
from lmfmri.errors import InputError
from lmfmri.scoring.design import Design
from lmfmri.scoring.extraction import Extraction
from lmfmri.scoring.nuisance import count_nuisance, nuisance_key
from lmfmri.scoring.problems import Regression
from lmfmri.scoring.setup import Scoring
from lmfmri.store import Store
from lmfmri.sweep.models import PlannedModel, published_models
from lmfmri.sweep.settings import Sweep
from lmfmri.terminal import note
from lmfmri.training.job import Job, checkpoint_steps, decision_steps
from lmfmri.training.ngram import NgramJob
from lmfmri.training.settings import Training

PRECISION = "precision.json"
_SMALL_VALUES, _SMALL_MODEL_BYTES = 5e7, 1e9


@dataclass(frozen=True)
class Plan:
    """All that a sweep is to do. `auto_precision` is what "auto" means for its trainings."""

    sweep: Sweep
    store: Store
    extraction: Extraction
    published: list[PlannedModel]
    corpus: CorpusPlan | None
    jobs: list[Job]
    ngrams: list[NgramJob]
    scoring: Scoring | None
    trials: Trials | None
    auto_precision: str | None

    def steps(self, job: Job) -> list[int]:
        """Return the steps to store and score, once the job's tokens are stored."""
        n_steps = job.n_steps(self.store)
        steps = set(checkpoint_steps(n_steps, self.sweep.checkpoints))
        if not self.may_stop(job):
            return sorted(steps)
        last = job.read_history(self.store).stopped_at
        if last is None or self.store.has(job.checkpoint_key(n_steps)):
            last = n_steps
        return sorted(step for step in steps | decision_steps(n_steps) if step <= last)

    @property
    def is_small(self) -> bool:
        """Whether each of its tasks is light enough for the driver, and nothing is trained."""
        own = self.scoring.study.participants.values() if self.scoring else []
        n_values = sum(len(each.channels) * sum(each.splits.run_rows) for each in own)
        sizes = [each.n_bytes(self.store) for m in self.published for each in m.sources.values()]
        is_light = n_values < _SMALL_VALUES and max(sizes, default=0) < _SMALL_MODEL_BYTES
        return is_light and not (self.corpus or self.sweep.resources.actors)

    def may_stop(self, job: Job) -> bool:
        return self.sweep.early_stopping or job.key not in self._listed_keys

    @cached_property
    def _listed_keys(self) -> set[str]:
        """The trainings that were asked for by themselves, even if a search has drawn them too."""
        return {job.key for job in self.jobs if job.settings.search is None}

    def is_trained(self, job: Job) -> bool:
        return not self.store.missing(map(job.checkpoint_key, self.steps(job)))

    def with_corpus(self, corpus: CorpusPlan) -> Plan:
        """Return this with the corpus as it is after reading, when its keys may differ."""
        extraction = replace(self.extraction, corpus_key=corpus.key)
        return replace(
            self,
            corpus=corpus,
            extraction=extraction,
            jobs=[replace(job, corpus=corpus) for job in self.jobs],
            ngrams=[replace(job, corpus=corpus) for job in self.ngrams],
            scoring=self.scoring and replace(self.scoring, extraction=extraction),
        )

    def corpus_keys(self) -> list[str]:
        """Return the keys of the corpus and its tokens, once they are stored."""
        if self.corpus is None:
            return []
        keys = [self.corpus.key, *self.corpus.part_keys]
        for job in self.jobs:
            keys += job.settings.kind.other_entries(job.settings, job.tokens)
        token_sets = [job.tokens for job in self.jobs] + [each.tokens for each in self.ngrams]
        for tokens in {each.tokenizer_key: each for each in token_sets}.values():
            keys += [tokens.tokenizer_key, tokens.count_key, *tokens.shards(self.store)]
        return sorted(set(keys))


def read_inputs(sweep: Sweep) -> tuple[Study | None, Trials | None]:
    study = load_study(sweep.study) if sweep.study else None
    return study, plan_trials(sweep.erp, sweep.model_names) if sweep.erp else None


def make_plan(
    sweep: Sweep, store: Store, runtime: Runtime, study: Study | None, trials: Trials | None
) -> Plan:
    _check_resources(sweep.resources, runtime)
    resolved = [m.kind.resolve(m, store) if isinstance(m, Training) else m for m in sweep.models]
    sweep = sweep.model_copy(update={"models": resolved})
    published, notes = published_models(store, sweep, study)
    if study:
        study = replace(study, notes=study.notes + notes)
    for text in study.notes if study else notes:
        note(text)
    extraction = Extraction(
        study.runs if study else [],
        sweep.designs,
        nuisance_key(study.entry.language, study.regressors) if study else "",
        sentences=trials.sentences if trials else [],
        corrected=sweep.erp is None or sweep.erp.corrected,
    )
    memory_gb = _check_designs(sweep, runtime, study, published) if study else 0
    corpus, jobs, ngrams, precision = None, [], [], None
    if sweep.corpus is not None:
        corpus = plan_corpus(store, sweep.corpus, extraction.texts)
        extraction = replace(extraction, corpus_key=corpus.key)
        automatic = {
            t.name
            for t in sweep.trainings
            if t.precision == "auto" and "precision" not in t.kind.ignored
        }
        precision = _auto_precision(store, sweep.resources, runtime) if automatic else None
        jobs = [
            Job(t.model_copy(update={"precision": precision}) if t.name in automatic else t, corpus)
            for t in sweep.trainings
        ]
        ngrams = [NgramJob(each, corpus) for each in sweep.ngrams]
    scoring = _plan_scoring(sweep, store, extraction, study, memory_gb) if study else None
    return Plan(
        sweep, store, extraction, published, corpus, jobs, ngrams, scoring, trials, precision
    )


def _plan_scoring(
    sweep: Sweep, store: Store, extraction: Extraction, study: Study, memory_gb: float
) -> Scoring:
    study = with_group_mask(store, study)
    name, mask = str(sweep.voxels), None
    if isinstance(sweep.voxels, Path):
        name, mask = f"mask {sweep.voxels.name}", _read_voxel_mask(sweep.voxels, study)
    alphas = sorted(set(sweep.alphas or PAPER_ALPHAS))
    adapts = sweep.alphas is None
    share_alpha = adapts if sweep.alpha_choice is None else sweep.alpha_choice == "shared"
    regression = Regression(alphas, sweep.criterion, adapts, share_alpha)
    keys = subject_keys(store, study)
    return Scoring(
        store, study, extraction, regression, sweep.controls, keys, name, mask, memory_gb
    )


def _check_designs(
    sweep: Sweep, runtime: Runtime, study: Study, published: list[PlannedModel]
) -> float:
    """Refuse designs that do not suit the study or fit in memory. Returns the solvers' budget."""
    if study.tr is None:
        _check_without_scans(sweep, study, published)
    widths = {t.size.n_features for t in sweep.trainings} | {e.source.n_features for e in published}
    if sweep.ngrams:
        widths.add(1)  # an n-gram model's only feature is its surprisal
    n_nuisance, budgets = sweep.controls.gain * count_nuisance(study), []
    most_gb = runtime.capacity().node_memory / 1e9 if runtime.attached else None
    for design, splits in product(
        sweep.designs, {own.splits for own in study.participants.values()}
    ):
        if min(n_rows := splits.sizes(design.trim)) < MIN_FOLD_ROWS:
            run = splits.folds[np.argmin(n_rows)][0].recording + 1
            raise InputError(
                f"Trimming {design.trim} scans leaves a fold of run {run} with fewer than "
                f"{MIN_FOLD_ROWS}."
            )
        for width in sorted(widths, reverse=True):
            shape = Shape(
                n_rows, design.n_columns(width), design.n_columns(n_nuisance), splits.holdout
            )
            budgets.append(solver_budget_gb(shape, sweep.resources.memory_gb, most_gb))
    return max(budgets)


def _check_without_scans(sweep: Sweep, study: Study, published: list[PlannedModel]) -> None:
    has = f"This study has one response to each {study.runs[0].clock.unit}"
    for design, name in product(sweep.designs, ("event", "hrf", "trim")):
        if getattr(design, name) != getattr(Design(), name):
            raise InputError(f"{has}, so a design's {name} does not apply.")
    if any(model.source.family == "word-rate" for model in published):
        raise InputError(f"{has}, so word rate is no model of it. Its nuisance model has length.")


def _read_voxel_mask(path: Path, study: Study) -> Mask:
    if not path.is_file():
        raise InputError(f"voxels must be srm25, srm25-all-runs, all or a mask; {path} is no file.")
    if study.own_spaces:
        raise InputError(
            "One mask cannot suit `space: subject`. Give the study a mask with {subject}."
        )
    chosen: Mask = read_labels(path, study.first.space)[0][study.first.channels] != 0
    if not chosen.any():
        raise InputError(f"The mask {path} holds none of the study's voxels.")
    return chosen


def _check_resources(resources: Resources, runtime: Runtime) -> None:
    """Refuse a trial that no node can hold. An embedded Ray's GPUs are known once it starts."""
    n_workers = resources.trial_workers or 1
    gpus = n_workers if resources.gpus is None else resources.gpus
    own = Capacity.of([Node(resources.cpus or allowed_cpus(), gpus, math.inf)])
    capacity = runtime.capacity() if runtime.attached else own
    capacity.check_trial_fits(resources.trial_cpus or 1, resources.trial_gpus or 0, n_workers)


def _auto_precision(store: Store, resources: Resources, runtime: Runtime) -> str:
    """Return bfloat16 where it is fast. A store keeps its first answer, and so its models."""
    if store.has(PRECISION):
        return str(store.read_json(PRECISION))
    gpu = resources.gpus != 0 and resources.trial_gpus != 0
    if gpu and runtime.attached and runtime.capacity().gpus:
        return "bfloat16"  # the head has no GPU to ask
    from lmfmri.compute import has_bfloat16

    return "bfloat16" if has_bfloat16(gpu=gpu) else "float32"
