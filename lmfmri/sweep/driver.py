"""The driver: compute the keys that the store lacks, then rebuild the views."""

import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from lmfmri.actors.capacity import allowed_cpus
from lmfmri.actors.runtime import Runtime
from lmfmri.data.subjects import Subject
from lmfmri.encoding.settings import design_labels
from lmfmri.errors import DamagedEntryError, IncompleteSweepError, InputError, LmfmriError
from lmfmri.report.analysis import Analysis
from lmfmri.report.comparison import Comparison
from lmfmri.report.earlier import save_latest, with_stored
from lmfmri.report.ranking import print_comparison, print_ranking
from lmfmri.report.results import Result
from lmfmri.report.scoreboard import Scoreboard
from lmfmri.report.views import write_views
from lmfmri.store.lease import hold
from lmfmri.store.places import split_output
from lmfmri.store.software import Software
from lmfmri.sweep.brains import Brains
from lmfmri.sweep.dry_run import print_plan
from lmfmri.sweep.entries import (
    Entry,
    describe,
    ngram_entry,
    trained_entry,
    untrained_entry,
    with_corpus,
)
from lmfmri.sweep.erp import compare
from lmfmri.sweep.evaluation import Evaluation
from lmfmri.sweep.folder import open_store
from lmfmri.sweep.ledger import Ledger
from lmfmri.sweep.plan import PRECISION, Plan, Scoring, make_plan, read_inputs
from lmfmri.sweep.preparation import prepare_corpus, prepare_subjects, prepare_tokens
from lmfmri.sweep.provenance import describe_analysis
from lmfmri.sweep.results import grid_warning, make_results
from lmfmri.sweep.settings import Sweep
from lmfmri.terminal import note

_COMPARISON = "the ERP comparison"


def show_plan(sweep: Sweep, out: str | Path) -> None:
    inputs, store = read_inputs(sweep), open_store(out)
    with Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime:
        plan = make_plan(sweep, store, runtime, *inputs)
        print_plan(plan, runtime.capacity() if runtime.attached else None)


def run_sweep(sweep: Sweep, out: str | Path) -> list[Result]:
    """Return the output's results, best first. Raises after writing them if anything failed."""
    folder, _ = split_output(out)
    inputs, store, mended = read_inputs(sweep), open_store(out), set[str]()
    with (
        hold(store),
        threadpool_limits(min(allowed_cpus(), sweep.resources.cpus or sys.maxsize)),
        Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime,
    ):
        while True:
            ledger = Ledger(store, sweep.name)
            try:
                results = _run(runtime, make_plan(sweep, store, runtime, *inputs), ledger, folder)
                ledger.unfinished_since = None
                break
            except (LmfmriError, OSError) as error:
                if not isinstance(error, DamagedEntryError) or error.key in mended:
                    ledger.error = str(error)
                    raise
                mended.add(error.key)
                note(f"The stored {error.key} was damaged, and is computed again.")
            finally:
                with suppress(OSError):
                    ledger.save()
    if ledger.failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in ledger.failures.items())
        raise IncompleteSweepError(f"{len(ledger.failures)} of the sweep's parts failed:{causes}")
    return results


def _run(runtime: Runtime, plan: Plan, ledger: Ledger, folder: Path) -> list[Result]:
    store, software = plan.store, Software(plan.store)
    ledger.expect(dict.fromkeys(plan.sweep.model_names + [_COMPARISON] * bool(plan.trials)))
    subjects = _prepare_subjects(runtime, plan.scoring, ledger) if plan.scoring else []
    if plan.corpus:
        plan = plan.with_corpus(prepare_corpus(runtime, store, plan.corpus, plan.stimulus.texts))
    brains = Brains.prepare(runtime, plan.scoring, subjects) if plan.scoring else None
    with closing(Evaluation(runtime, plan, brains, ledger)) as evaluation:
        evaluation.expect(plan.published)
        entries = evaluation.complete(plan.published + _train(runtime, plan, evaluation, ledger))
        partitions = evaluation.partition(brains, entries) if brains else {}
    fresh = []
    if brains:
        analysis = describe_analysis(brains, partitions, plan.corpus_keys())
        fresh = _save_results(brains, software, analysis, entries, ledger.failures)
    comparison = _compare(runtime, plan, software, entries, ledger)
    if not (fresh or comparison):
        return []
    results = write_views(folder, store)
    if brains and fresh:
        for text in grid_warning(brains.plan, fresh):
            note(text)
        print_ranking(results)
    if comparison:
        print_comparison(store, comparison)
    note(f"The report is {folder / 'report.html'}. Compare runs with: lmfmri ui {folder}")
    return results


def _prepare_subjects(runtime: Runtime, plan: Scoring, ledger: Ledger) -> list[Subject]:
    items = {f"subject {name}": [key] for name, key in plan.subject_keys.items()}
    ledger.expect(items)
    with ledger.working(items, "preparing"):
        return prepare_subjects(runtime, plan.store, plan.study, plan.subject_keys, ledger.failures)


def _train(runtime: Runtime, plan: Plan, evaluation: Evaluation, ledger: Ledger) -> list[Entry]:
    store, sweep, failures = plan.store, plan.sweep, ledger.failures
    if plan.corpus is None:
        return []
    if plan.auto_precision and not store.has(PRECISION):
        store.write_json(PRECISION, plan.auto_precision)
    prepare_tokens(runtime, store, [j.tokens for j in plan.jobs] + [n.tokens for n in plan.ngrams])
    errors = runtime.run(
        "Counting {n} n-grams", store, {n.key: partial(n.fit, store) for n in plan.ngrams}
    )
    failures |= {job.settings.name: errors[job.key] for job in plan.ngrams if job.key in errors}
    entries = [ngram_entry(job) for job in plan.ngrams if job.key not in errors]

    work = {
        job.key: (job, plan.steps(job))
        for job in plan.jobs
        if job.read_history(store).diverged_at is None and not plan.is_trained(job)
    }
    if work:
        planned = [trained_entry(store, job, plan.steps(job)) for job in plan.jobs]
        evaluation.expect(
            entries + planned + [untrained_entry(j) for j in plan.jobs if sweep.untrained]
        )
        runtime.start()
        from lmfmri.sweep.trials import run_trials

        errors = run_trials(runtime, store, work, sweep, evaluation)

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
            entries.append(untrained_entry(job))
    evaluation.expect(entries)
    return [with_corpus(store, plan.corpus, entry) for entry in entries]


def _save_results(
    brains: Brains,
    software: Software,
    analysis: Analysis,
    entries: list[Entry],
    failures: dict[str, str],
) -> list[Result]:
    fresh, store = [], brains.plan.store
    for entry in entries:
        try:
            fresh += make_results(brains, software, analysis.key, entry)
        except InputError as error:
            failures[entry.name] = str(error)
    sweep = brains.plan.sweep
    labels, models = design_labels(sweep.designs), set(sweep.model_names)
    failed = [name + label for name in failures for label in (labels if name in models else [""])]
    if fresh:
        listed = {sweep.name: [result.model for result in fresh]}
        save_latest(store, with_stored(store, Scoreboard(analysis, fresh, listed, failed)))
    return fresh


def _compare(
    runtime: Runtime, plan: Plan, software: Software, entries: list[Entry], ledger: Ledger
) -> Comparison | None:
    """Compare the trials' own predictors and the surprisal of each trained, causal model."""
    store, stimulus, sweep, trials = plan.store, plan.stimulus, plan.sweep, plan.trials
    if trials is None or sweep.erp is None:
        return None
    found = {e.name: stimulus.surprisal(store, e.source) for e in entries if e.source.trained}
    by_word = {name: values for name, values in found.items() if values is not None}
    described = [describe(store, stimulus, software, e) for e in entries if e.name in by_word]
    try:
        trials = trials.with_predictors(by_word)
        if not trials.predictors.shape[1]:
            raise InputError("It has no predictor, since no trained, causal model is left.")
    except InputError as error:
        ledger.failures[_COMPARISON] = str(error)
        return None
    ledger.drop(_COMPARISON)
    return compare(
        runtime,
        store,
        software,
        sweep.name,
        sweep.erp,
        trials,
        described,
        plan.corpus_keys(),
        ledger,
    )
