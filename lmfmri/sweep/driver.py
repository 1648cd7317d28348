"""The driver: compute the keys that the store lacks, then rebuild the views."""

from functools import partial
from pathlib import Path

from lmfmri.actors.features import extract
from lmfmri.actors.runtime import Runtime
from lmfmri.actors.scoring import score_shards
from lmfmri.data.subjects import Subject
from lmfmri.errors import IncompleteSweepError, InputError
from lmfmri.report.comparison import Comparison
from lmfmri.report.ranking import print_comparison, print_ranking
from lmfmri.report.results import Result
from lmfmri.report.views import write_views
from lmfmri.sweep.entries import Entry, describe, ngram_entry, trained_entry, untrained_entry
from lmfmri.sweep.erp import compare
from lmfmri.sweep.plan import Plan, Scoring, open_plan
from lmfmri.sweep.preparation import prepare_corpus, prepare_subjects, prepare_tokens
from lmfmri.sweep.provenance import describe_analysis
from lmfmri.sweep.settings import Sweep
from lmfmri.sweep.summary import grid_warning, make_result
from lmfmri.sweep.voxels import VoxelSet, choose_voxels
from lmfmri.terminal import note

# Loading and running a model takes about this many times the size of its weights.
_MODEL_MEMORY_FACTOR = 3


def run_sweep(sweep: Sweep, out: Path) -> list[Result]:
    """Return the folder's results, best first. Raises after writing them if any model failed."""
    plan = open_plan(sweep, out)
    store, scoring, failures = plan.store, plan.scoring, dict[str, str]()
    fresh, results = [], []
    with Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime:
        if scoring:
            subjects = prepare_subjects(runtime, store, scoring.study, scoring.subject_keys)
            voxels = choose_voxels(runtime, scoring, subjects)
        if plan.corpus:
            prepare_corpus(runtime, store, plan.corpus, plan.stimulus.texts)
        entries = [Entry(name, {0: source}) for name, source in plan.sources.items()]
        entries += _train(runtime, plan, failures)
        entries = _extract(runtime, plan, entries, failures)
        if scoring:
            entries = _score(runtime, scoring, subjects, entries, failures)
            fresh = _save_results(scoring, subjects, voxels, entries, failures)
        comparison = _compare(runtime, plan, entries, failures)

    if fresh or comparison:
        results = write_views(out, store)
        if scoring and fresh:
            for text in grid_warning(scoring, fresh):
                note(text)
            print_ranking(results)
        if comparison:
            print_comparison(store, comparison)
        note(f"The report is {out / 'report.html'}. Compare runs with: lmfmri ui {out}")
    if failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in failures.items())
        raise IncompleteSweepError(f"{len(failures)} of the sweep's models failed:{causes}")
    return results


def _save_results(
    scoring: Scoring,
    subjects: list[Subject],
    voxels: VoxelSet,
    entries: list[Entry],
    failures: dict[str, str],
) -> list[Result]:
    analysis, fresh = describe_analysis(scoring, subjects, voxels), []
    for entry in entries:
        try:
            fresh.append(make_result(scoring, subjects, voxels, analysis.key, entry))
            fresh[-1].save(scoring.store)
        except InputError as error:
            failures[entry.name] = str(error)
    if fresh:
        analysis.save(scoring.store, [result.model for result in fresh], list(failures))
    return fresh


def _compare(
    runtime: Runtime, plan: Plan, entries: list[Entry], failures: dict[str, str]
) -> Comparison | None:
    """Compare the trials' own predictors and the surprisal of each trained, causal model."""
    store, stimulus, sweep, trials = plan.store, plan.stimulus, plan.sweep, plan.trials
    if trials is None or sweep.erp is None:
        return None
    found = {e.name: stimulus.surprisal(store, e.source) for e in entries if e.source.trained}
    by_word = {name: values for name, values in found.items() if values is not None}
    described = [describe(store, stimulus, entry) for entry in entries if entry.name in by_word]
    try:
        trials = trials.with_predictors(by_word)
        if not trials.predictors.shape[1]:
            raise InputError("It has no predictor, since no trained, causal model is left.")
    except InputError as error:
        failures["The ERP comparison"] = str(error)
        return None
    return compare(runtime, store, sweep.name, sweep.erp, trials, described, failures)


def _train(runtime: Runtime, plan: Plan, failures: dict[str, str]) -> list[Entry]:
    store, sweep = plan.store, plan.sweep
    prepare_tokens(runtime, store, [j.tokens for j in plan.jobs] + [n.tokens for n in plan.ngrams])
    calls = {job.key: partial(job.fit, store) for job in plan.ngrams if not store.has(job.key)}
    errors = runtime.run(f"Counting {len(calls)} n-grams", calls)
    failures |= {job.settings.name: errors[job.key] for job in plan.ngrams if job.key in errors}
    entries = [ngram_entry(store, job) for job in plan.ngrams if job.key not in errors]
    work = {
        job.key: (job, plan.steps(job))
        for job in plan.jobs
        if job.read_history(store).diverged_at is None and not plan.is_trained(job)
    }
    if work:
        runtime.start()
        from lmfmri.sweep.trials import run_trials

        errors = run_trials(runtime, store, work, sweep)

    for job in plan.jobs:
        if (step := job.read_history(store).diverged_at) is not None:
            failures[job.settings.name] = f"It diverged at step {step}. Lower its learning_rate."
        elif job.key in errors:
            failures[job.settings.name] = errors[job.key]
        else:
            entries.append(trained_entry(store, job, plan.steps(job)))
            if entries[-1].params["stopped_early"]:
                note(f"{job.settings.name} was stopped early, at step {entries[-1].step}.")
        if sweep.untrained and store.has(job.checkpoint_key(0)):
            entries.append(untrained_entry(store, job))
    return entries


def _extract(
    runtime: Runtime, plan: Plan, entries: list[Entry], failures: dict[str, str]
) -> list[Entry]:
    store, stimulus = plan.store, plan.stimulus
    sources = {source.key: source for entry in entries for source in entry.sources.values()}
    missing = [source for source in sources.values() if not stimulus.is_stored(store, source)]
    missing.sort(key=lambda source: -source.n_bytes)
    errors = runtime.run(
        f"Extracting features of {len(missing)} models",
        {source.key: partial(extract, store, stimulus, source) for source in missing},
        gpu=True,
        memory_bytes={source.key: _MODEL_MEMORY_FACTOR * source.n_bytes for source in missing},
    )
    return _without_failed(entries, errors, failures)


def _score(
    runtime: Runtime,
    plan: Scoring,
    subjects: list[Subject],
    entries: list[Entry],
    failures: dict[str, str],
) -> list[Entry]:
    store, regression, resources = plan.store, plan.regression, plan.sweep.resources
    models = {plan.stimulus.design_key(s): s.key for e in entries for s in e.sources.values()}
    shards = list(dict.fromkeys(shard for subject in subjects for shard in subject.shards))
    work = {
        design: missing
        for design in models
        if (missing := [s for s in shards if not store.has(regression.shard_key(design, s))])
    }
    errors = score_shards(
        runtime, store, regression, work, n_actors=resources.actors, memory_gb=resources.memory_gb
    )
    return _without_failed(entries, {models[d]: cause for d, cause in errors.items()}, failures)


def _without_failed(
    entries: list[Entry], errors: dict[str, str], failures: dict[str, str]
) -> list[Entry]:
    """Move the entries with a failed source, by its key in `errors`, to `failures`."""
    for entry in entries:
        for source in entry.sources.values():
            if source.key in errors:
                failures[entry.name] = errors[source.key]
    return [entry for entry in entries if entry.name not in failures]
