"""A sweep with its inputs read and checked, and its keys worked out. Nothing long happens here."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lmfmri.actors.capacity import Capacity, Node, allowed_cpus
from lmfmri.actors.features import Stimulus
from lmfmri.actors.problems import Problem, Regression
from lmfmri.actors.runtime import Runtime
from lmfmri.corpus.splits import CorpusPlan, plan_corpus
from lmfmri.data.bold import read_labels
from lmfmri.data.group_mask import with_group_mask
from lmfmri.data.study import MIN_FOLD_SCANS, Study, load_study
from lmfmri.data.subjects import subject_keys
from lmfmri.data.trials import Trials
from lmfmri.encoding.alphas import PAPER_ALPHAS
from lmfmri.encoding.operators import measure
from lmfmri.encoding.settings import Design
from lmfmri.errors import InputError
from lmfmri.models.nuisance import count_nuisance, nuisance_key
from lmfmri.models.sources import Source
from lmfmri.store import Store
from lmfmri.sweep.entries import Entry, published_entries
from lmfmri.sweep.settings import Resources, Sweep
from lmfmri.terminal import note
from lmfmri.training.job import Job, checkpoint_steps, decision_steps
from lmfmri.training.ngram import NgramJob

PRECISION = "precision.json"


@dataclass(frozen=True)
class Scoring:
    """The part of a plan that needs an fMRI study."""

    sweep: Sweep
    store: Store
    stimulus: Stimulus
    study: Study
    subject_keys: dict[str, str]
    regression: Regression
    chosen_voxels: NDArray[np.bool_] | None

    def problem(self, source: Source, design: Design) -> Problem:
        nuisance = self.stimulus.nuisance_key(design) if self.sweep.controls.gain else None
        return Problem(self.stimulus.design_key(source, design), design.trim, nuisance)


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    store: Store
    stimulus: Stimulus
    published: list[Entry]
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
        if not self.sweep.early_stopping:
            return sorted(steps)
        last = job.read_history(self.store).stopped_at
        if last is None or self.store.has(job.checkpoint_key(n_steps)):
            last = n_steps
        return sorted(step for step in steps | decision_steps(n_steps) if step <= last)

    def is_trained(self, job: Job) -> bool:
        return not self.store.missing(map(job.checkpoint_key, self.steps(job)))

    def with_corpus(self, corpus: CorpusPlan) -> Plan:
        """Return this with the corpus as it is after reading, when its keys may differ."""
        stimulus = replace(self.stimulus, corpus_key=corpus.key)
        return replace(
            self,
            corpus=corpus,
            stimulus=stimulus,
            jobs=[replace(job, corpus=corpus) for job in self.jobs],
            ngrams=[replace(job, corpus=corpus) for job in self.ngrams],
            scoring=self.scoring and replace(self.scoring, stimulus=stimulus),
        )

    def corpus_keys(self) -> list[str]:
        """Return the keys of the corpus and its tokens, once they are stored."""
        if self.corpus is None:
            return []
        keys = [self.corpus.key, *self.corpus.part_keys]
        keys += [job.pairs_key for job in self.jobs if job.settings.family == "glove"]
        token_sets = [job.tokens for job in self.jobs] + [each.tokens for each in self.ngrams]
        for tokens in {each.tokenizer_key: each for each in token_sets}.values():
            keys += [tokens.tokenizer_key, tokens.count_key, *tokens.shards(self.store)]
        return keys


def read_inputs(sweep: Sweep) -> tuple[Study | None, Trials | None]:
    study = load_study(sweep.study) if sweep.study else None
    if sweep.erp is None:
        return study, None
    from lmfmri.sweep.erp import plan_trials

    return study, plan_trials(sweep.erp, sweep.model_names)


def make_plan(
    sweep: Sweep, store: Store, runtime: Runtime, study: Study | None, trials: Trials | None
) -> Plan:
    _check_resources(sweep.resources, runtime)
    published, notes = published_entries(store, sweep, study)
    if study:
        study = replace(study, notes=study.notes + notes)
    for text in study.notes if study else notes:
        note(text)
    stimulus = Stimulus(
        study.runs if study else [],
        study.tr if study else 0.0,
        sweep.designs,
        nuisance_key(study.language, study.regressors) if study else "",
        sentences=trials.sentences if trials else [],
        corrected=sweep.erp is None or sweep.erp.corrected,
    )
    if study:
        _check_designs(sweep, study, published)
    corpus, jobs, ngrams, precision = None, [], [], None
    if sweep.corpus is not None:
        corpus = plan_corpus(store, sweep.corpus, stimulus.texts)
        stimulus = replace(stimulus, corpus_key=corpus.key)
        automatic = {
            t.name for t in sweep.trainings if t.precision == "auto" and t.family != "glove"
        }
        precision = _auto_precision(store, sweep.resources, runtime) if automatic else None
        jobs = [
            Job(t.model_copy(update={"precision": precision}) if t.name in automatic else t, corpus)
            for t in sweep.trainings
        ]
        ngrams = [NgramJob(each, corpus) for each in sweep.ngrams]
    scoring = _plan_scoring(sweep, store, stimulus, study) if study else None
    return Plan(sweep, store, stimulus, published, corpus, jobs, ngrams, scoring, trials, precision)


def _plan_scoring(sweep: Sweep, store: Store, stimulus: Stimulus, study: Study) -> Scoring:
    study = with_group_mask(store, study)
    chosen = _read_voxel_mask(sweep.voxels, study) if isinstance(sweep.voxels, Path) else None
    alphas, n_scans = sorted(set(sweep.alphas or PAPER_ALPHAS)), [r.n_scans for r in study.runs]
    regression = Regression(study.folds, n_scans, alphas, sweep.criterion, sweep.alphas is None)
    return Scoring(sweep, store, stimulus, study, subject_keys(store, study), regression, chosen)


def _check_designs(sweep: Sweep, study: Study, published: list[Entry]) -> None:
    """Refuse folds that trimming leaves too short, and a ridge that cannot fit in memory."""
    widths = {t.n_features for t in sweep.trainings} | {e.source.n_features for e in published}
    stories, memory_gb = [run.story for run in study.runs], sweep.resources.memory_gb
    n_nuisance = sweep.controls.gain * count_nuisance(stories, study.regressors)
    for design in sweep.designs:
        kept = [fold.kept(study.runs[fold.run].n_scans, design.trim) for fold in study.folds]
        n_scans = [each.stop - each.start for each in kept]
        if min(n_scans) < MIN_FOLD_SCANS:
            raise InputError(
                f"Trimming {design.trim} scans leaves a fold of run "
                f"{study.folds[np.argmin(n_scans)].run + 1} with fewer than {MIN_FOLD_SCANS}."
            )
        for width in sorted(widths, reverse=True):
            measure(n_scans, design.n_columns(width), design.n_columns(n_nuisance), memory_gb)


def _read_voxel_mask(path: Path, study: Study) -> NDArray[np.bool_]:
    if not path.is_file():
        raise InputError(f"voxels must be srm25, srm25-all-runs, all or a mask; {path} is no file.")
    chosen: NDArray[np.bool_] = read_labels(path, study.grid)[0][study.channels] != 0
    if not chosen.any():
        raise InputError(f"The mask {path} holds none of the study's voxels.")
    return chosen


def _check_resources(resources: Resources, runtime: Runtime) -> None:
    """Refuse a trial that no node can hold. An embedded Ray's GPUs are known once it starts."""
    if runtime.attached:
        check_trial_fits(resources, runtime.capacity())
    else:
        gpus = 1 if resources.gpus is None else resources.gpus
        own = Node(resources.cpus or allowed_cpus(), gpus, math.inf)
        check_trial_fits(resources, Capacity.of([own]))


def check_trial_fits(resources: Resources, capacity: Capacity) -> None:
    cpus, gpus = resources.trial_cpus or 1, resources.trial_gpus or 0
    if gpus and not capacity.gpus:
        raise InputError(f"A trial asks for {gpus:g} of a GPU, but there is none.")
    if not capacity.slots(cpus, gpus):
        most = max(node.cpus for node in capacity.largest if node.gpus or not gpus)
        raise InputError(f"A trial asks for {cpus} CPUs, but there are {most} on a node.")


def _auto_precision(store: Store, resources: Resources, runtime: Runtime) -> str:
    """A store keeps its first answer, so resuming on other hardware retrains nothing."""
    if store.has(PRECISION):
        return str(store.read_json(PRECISION))
    gpu = resources.gpus != 0 and resources.trial_gpus != 0
    if gpu and runtime.attached and runtime.capacity().gpus:
        return "bfloat16"  # the head has no GPU to ask
    from lmfmri.compute import has_bfloat16

    return "bfloat16" if has_bfloat16(gpu=gpu) else "float32"
