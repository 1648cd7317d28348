"""The driver: compute the keys that the store lacks, stage by stage, and then show the results."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from lmfmri.actors.capacity import allowed_cpus
from lmfmri.actors.runtime import Runtime
from lmfmri.errors import DamagedEntryError, IncompleteSweepError, InputError, LmfmriError
from lmfmri.events import Events, Failed
from lmfmri.models.names import ModelId
from lmfmri.report.console import print_comparison, print_ranking
from lmfmri.results import Results
from lmfmri.results.earlier import save_latest, with_stored
from lmfmri.results.records import Result
from lmfmri.results.scoreboard import Scoreboard
from lmfmri.store.lease import hold
from lmfmri.store.places import split_output
from lmfmri.store.software import Software
from lmfmri.sweep.erp import COMPARISON, compare_predictors
from lmfmri.sweep.estimate import print_plan
from lmfmri.sweep.evaluation import Evaluation
from lmfmri.sweep.folder import open_store
from lmfmri.sweep.models import (
    PlannedModel,
    ngram_model,
    trained_model,
    untrained_model,
    with_choices,
    with_corpus,
)
from lmfmri.sweep.plan import PRECISION, Plan, make_plan, read_inputs
from lmfmri.sweep.records import Recorder
from lmfmri.sweep.settings import Sweep
from lmfmri.sweep.stages import prepare_corpus, prepare_panel, prepare_subjects, prepare_tokens
from lmfmri.sweep.status import Ledger
from lmfmri.sweep.views import write_views
from lmfmri.terminal import note
from lmfmri.tracking.live import Tracker
from lmfmri.tracking.runs import RunRecord
from lmfmri.training.job import describe_divergence


def show_plan(sweep: Sweep, out: str | Path) -> Results:
    """Print what the sweep would do, and return no results."""
    inputs, store = read_inputs(sweep), open_store(out)
    with Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime:
        plan = make_plan(sweep, store, runtime, *inputs)
        print_plan(plan, runtime)
    return Results(store)


def run_sweep(sweep: Sweep, out: str | Path) -> Results:
    """Return the output's results. Raises after writing them if anything failed."""
    folder, _ = split_output(out)
    inputs, store, mended = read_inputs(sweep), open_store(out), set[str]()
    with (
        hold(store),
        Tracker(folder, store, sweep.name) as tracker,
        threadpool_limits(min(allowed_cpus(), sweep.resources.cpus or sys.maxsize)),
        Runtime(sweep.resources.cpus, sweep.resources.gpus) as runtime,
    ):
        while True:
            ledger = Ledger(store, sweep.name, folder)
            try:
                ledger.save()
                plan = make_plan(sweep, store, runtime, *inputs)
                runtime.is_small = plan.is_small
                results = _Attempt(runtime, plan, ledger, tracker).run(folder)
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


class _Attempt:
    """One pass through a sweep's stages. A damaged entry ends it, and the next pass mends that."""

    def __init__(self, runtime: Runtime, plan: Plan, ledger: Ledger, tracker: Tracker) -> None:
        self._runtime, self._plan, self._ledger, self._tracker = runtime, plan, ledger, tracker
        self._emit, self._software = Events(ledger.on_event, tracker.on_event), Software(plan.store)
        self._recorder: Recorder | None = None
        self._notes: list[str] = []

    def run(self, folder: Path) -> Results:
        runtime, ledger, emit, store = self._runtime, self._ledger, self._emit, self._plan.store
        self._prepare()
        plan, recorder = self._plan, self._recorder
        evaluation = Evaluation(runtime, plan, recorder.panel if recorder else None, ledger, emit)
        emit.listeners.append(evaluation.on_event)
        self._expect(evaluation, plan.published)
        models = evaluation.complete(plan.published + self._train(evaluation))
        scored = bool(recorder and self._save_scores(recorder, evaluation, models))
        compared = compare_predictors(runtime, plan, models, self._software, ledger, emit)
        if not (scored or compared):
            return Results(store)
        results = write_views(folder, store, tracker=self._tracker)
        if scored:
            print_ranking(results)
        if compared:
            print_comparison(results)
        note(f"The report is {folder / 'report.html'}. Compare runs with: lmfmri ui {folder}")
        return results

    def _prepare(self) -> None:
        """Store the subjects, the corpus, and what all models share."""
        runtime, plan, ledger, store = self._runtime, self._plan, self._ledger, self._plan.store
        names = plan.sweep.model_names
        ledger.expect(dict.fromkeys([*names, COMPARISON] if plan.trials else names))
        if scoring := plan.scoring:
            items = {f"subject {name}": [key] for name, key in scoring.subject_keys.items()}
            ledger.expect(items)
            with ledger.working(items, "preparing"):
                subjects, failures = prepare_subjects(
                    runtime, store, scoring.study, scoring.subject_keys
                )
            self._emit.fail(failures)
        if plan.corpus:
            corpus = prepare_corpus(runtime, store, plan.corpus, plan.extraction.texts)
            self._plan = plan = plan.with_corpus(corpus)
        if scoring := plan.scoring:
            panel, self._notes = prepare_panel(runtime, scoring, subjects, plan.sweep.components)
            self._recorder = Recorder(plan.sweep, scoring, panel)

    def _expect(self, evaluation: Evaluation, models: list[PlannedModel]) -> None:
        """Tell the listeners of models that they will hear about."""
        evaluation.expect(models)
        recorder = self._recorder
        analysis = recorder.scoring.analysis_key(recorder.panel) if recorder else ""
        data = recorder.scoring.study if recorder else self._plan.trials
        # Without a study, an untrained model gets no result, and so no run.
        for model in [model for model in models if recorder or model.source.trained]:
            source, rows = model.source, self._plan.sweep.rows(model.id)
            params = {"family": source.family, "trained": source.trained, **model.params}
            params.pop("stopped_early", None)  # that is known only at the end
            by_row = (
                {name: recorder.params(d) for name, d in rows.items()}
                if recorder
                else {model.name: {}}
            )
            identity, simulated = (
                f"{analysis} {model.job.key if model.job else source.key}",
                bool(data and data.simulated),
            )
            records = [
                RunRecord(name, identity, simulated=simulated, params=params | own)
                for name, own in by_row.items()
            ]
            self._tracker.expect(model.name, records)

    def _train(self, evaluation: Evaluation) -> list[PlannedModel]:
        """Fit the n-grams and run the trials, and return the models that came of it."""
        runtime, plan, store, sweep = self._runtime, self._plan, self._plan.store, self._plan.sweep
        if plan.corpus is None:
            return []
        if plan.auto_precision and not store.has(PRECISION):
            store.write_json(PRECISION, plan.auto_precision)
        for job in plan.jobs:
            job.settings.kind.prepare(job.settings, store)
        prepare_tokens(
            runtime, store, [j.tokens for j in plan.jobs] + [n.tokens for n in plan.ngrams]
        )
        errors = runtime.run(
            "Counting {n} n-grams", store, {n.key: partial(n.fit, store) for n in plan.ngrams}
        )
        models = [ngram_model(job) for job in plan.ngrams if job.key not in errors]
        failures = {job.settings.name: errors[job.key] for job in plan.ngrams if job.key in errors}

        twins = [untrained_model(job) for job in plan.jobs if sweep.untrained]
        planned = [trained_model(store, job, plan.steps(job)) for job in plan.jobs]
        self._expect(evaluation, models + planned + twins)
        work = {
            job.key: (job, list(model.sources))
            for job, model in zip(plan.jobs, planned, strict=True)
            if job.read_history(store).diverged_at is None and not plan.is_trained(job)
        }
        if work:
            runtime.start()
            from lmfmri.actors.tune import run_trials

            with evaluation.beside_trials():
                stoppable = list(filter(plan.may_stop, plan.jobs))
                errors = run_trials(runtime, store, work, sweep.resources, self._emit, stoppable)

        for job in plan.jobs:
            step = job.read_history(store).diverged_at
            if cause := errors.get(job.key) if step is None else describe_divergence(step):
                failures[job.settings.name] = cause
                continue
            models.append(model := trained_model(store, job, plan.steps(job)))
            if model.params["stopped_early"]:
                note(f"{model.name} was stopped early, at step {model.step}.")
        models = with_choices(store, models)
        for model in [model for model in models if model.params.get("chosen")]:
            note(f"{model.name} has the lowest validation loss of its search, and is chosen.")
        self._emit.fail(failures)
        models += [twin for twin in twins if store.has(twin.source.checkpoint or "")]
        evaluation.expect(models)
        return [with_corpus(store, plan.corpus, model) for model in models]

    def _save_scores(
        self, recorder: Recorder, evaluation: Evaluation, models: list[PlannedModel]
    ) -> bool:
        """Store the records of the models' results, and return whether there are any."""
        sweep, store, fresh = self._plan.sweep, self._plan.store, list[Result]()
        partitions = evaluation.partition(models)
        for model in models:
            try:
                rows = sweep.rows(model.id).items()
                fresh += [
                    recorder.result(model, name, design, self._software) for name, design in rows
                ]
            except InputError as error:
                self._emit(Failed(model.name, str(error)))
        if not fresh:
            return False
        failed, names = list[str](), set(sweep.model_names)
        for part in self._ledger.failures:
            failed += sweep.rows(ModelId.parse(part)) if part in names else [part]
        analysis = recorder.analysis(partitions, self._plan.corpus_keys(), self._notes)
        listed = {sweep.name: [result.model for result in fresh]}
        save_latest(store, with_stored(store, Scoreboard(analysis, fresh, listed, failed)))
        for text in recorder.grid_warnings(fresh):
            note(text)
        return True
