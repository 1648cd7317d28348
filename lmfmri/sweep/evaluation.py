"""Extracting features and scoring models, as their checkpoints appear and after training."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from queue import SimpleQueue

from lmfmri.actors.features import extract
from lmfmri.actors.pool import Pool
from lmfmri.actors.runtime import Runtime, StoppedError
from lmfmri.errors import DamagedEntryError, describe_failure
from lmfmri.events import Checkpointed, Ended, Events, Scored, Started, SweepEvent
from lmfmri.models.sources import Source
from lmfmri.scoring.controls.control import Control
from lmfmri.scoring.panel import Panel
from lmfmri.scoring.problems import Batch, Problem
from lmfmri.stats.group import mean_of_known
from lmfmri.sweep.models import PlannedModel
from lmfmri.sweep.plan import Plan
from lmfmri.sweep.stages import stage_all
from lmfmri.sweep.status import Ledger

# Loading and running a model takes about this many times the size of its files.
_MODEL_MEMORY_FACTOR = 3
_SLOW_MODEL_BYTES = 3e6  # of memory; even an untrained twin's tokenizer files come to this
_BATCHES_IN_THE_DRIVER = 2000  # so few are summarised sooner than a task would start
# Each wave starts workers of its own, so while training it waits this long to gather checkpoints.
_GATHER_SECONDS = 20.0


class Evaluation:
    """Takes models' sources through extraction and scoring, a wave of them at a time."""

    def __init__(
        self, runtime: Runtime, plan: Plan, panel: Panel | None, ledger: Ledger, emit: Events
    ) -> None:
        self._runtime, self._plan, self._panel = runtime, plan, panel
        self._ledger, self._emit = ledger, emit
        self._models: dict[str, PlannedModel] = {}
        self._owners: dict[str, dict[str, int]] = {}  # by source: the models and steps that it is
        self._queue: SimpleQueue[Source] = SimpleQueue()
        self._errors: dict[str, str] = {}  # by source
        self._due = threading.Event()

    def expect(self, models: list[PlannedModel]) -> None:
        """Take note of the models, and queue those of their sources that exist."""
        self._models |= {model.name: model for model in models}
        sources = [source for model in models for source in model.sources.values()]
        absent = set(self._plan.store.missing(s.checkpoint for s in sources if s.checkpoint))
        for model in models:
            for step, source in model.sources.items():
                self._owners.setdefault(source.key, {})[model.name] = step
                if source.checkpoint not in absent:
                    self._queue.put(source)
        self._ledger.expect({m.name: self._last_keys(m.sources.values()) for m in models})

    def on_event(self, event: SweepEvent) -> None:
        if isinstance(event, Checkpointed):
            if source := self._models[event.model].sources.get(event.step):
                self._queue.put(source)
        elif isinstance(event, Ended):
            self._due.set()

    @contextmanager
    def beside_trials(self) -> Iterator[None]:
        """Work through the queue on another thread, while this one trains.

        A wave holds resources only for work that is ready, so it and the trials cannot deadlock.
        Its error waits until the trials have ended, since it need not stop them.
        """
        runtime = self._runtime
        runtime.beside_trials = True
        try:
            with ThreadPoolExecutor(1) as thread:
                waves = thread.submit(self._work_through_queue)
                try:
                    yield
                finally:  # what is left is quicker with the whole cluster
                    runtime.stopping.set()
                    self._due.set()
        finally:
            runtime.beside_trials = False
            runtime.stopping.clear()
        waves.result()

    def complete(self, models: list[PlannedModel]) -> list[PlannedModel]:
        """Evaluate all that is left, and return the models of which nothing failed."""
        self._evaluate(source for model in models for source in model.sources.values())
        return [model for model in models if model.name not in self._ledger.failures]

    def partition(self, models: list[PlannedModel]) -> dict[tuple[str, str], Control]:
        """Compute each partition whose two models have been scored, and return them by name."""
        sweep, scoring, by_name = self._plan.sweep, self._plan.scoring, {m.name: m for m in models}
        assert scoring and self._panel  # noqa: PT018
        wanted: dict[tuple[str, str], Control] = {}
        for a, b in [
            (by_name[a], by_name[b]) for a, b in sweep.controls.partitions if {a, b} <= set(by_name)
        ]:
            for first, second, design in zip(
                sweep.rows(a.id), sweep.rows(b.id), sweep.designs, strict=True
            ):
                wanted[first, second] = scoring.partition(self._panel, a.source, b.source, design)
        names = {pair: "the partition of {} and {}".format(*pair) for pair in wanted}
        self._ledger.expect({names[pair]: [each.key] for pair, each in wanted.items()})
        with self._ledger.working(names.values(), "scoring"):
            errors = self._score(wanted.values())
        self._emit.fail({names[p]: errors[c.key] for p, c in wanted.items() if c.key in errors})
        return {pair: control for pair, control in wanted.items() if control.key not in errors}

    def _work_through_queue(self) -> None:
        with suppress(StoppedError):
            while not self._runtime.stopping.is_set():
                self._due.wait(_GATHER_SECONDS)
                self._due.clear()
                # If that was the last trial, no wave should begin.
                if not self._runtime.stopping.wait(0.5):
                    self._evaluate([self._queue.get() for _ in range(self._queue.qsize())])

    def _controls(self, source: Source) -> list[Control]:
        scoring, panel = self._plan.scoring, self._panel
        if not (scoring and panel):
            return []
        controls: list[Control] = []
        for (name, step), design in product(
            self._owners[source.key].items(), self._plan.sweep.designs
        ):
            if step == (model := self._models[name]).step:
                controls += scoring.controls(panel, source, design)
            else:
                controls.append(
                    scoring.scores(panel, source, design, between=model.is_between(step))
                )
        return controls

    def _last_keys(self, sources: Iterable[Source]) -> list[str]:
        """Return the keys that are stored last for these."""
        if self._panel:
            return [control.key for source in sources for control in self._controls(source)]
        return [key for source in sources for key in self._plan.extraction.keys(source)[-1:]]

    def _evaluate(self, sources: Iterable[Source]) -> None:
        wave = {source.key: source for source in sources if source.key not in self._errors}
        last = {key: self._last_keys([source]) for key, source in wave.items()}
        absent = set(self._plan.store.missing(key for keys in last.values() for key in keys))
        new = [key for key in wave if not absent.isdisjoint(last[key])]
        names = list(dict.fromkeys(name for key in new for name in self._owners[key]))
        for name in names:
            self._emit(Started(name))
        with self._ledger.working(names, "extracting features"):
            self._fail(self._extract(list(wave.values())))
        controls = {
            k: self._controls(source) for k, source in wave.items() if k not in self._errors
        }
        with self._ledger.working(names, "scoring"):
            errors = self._score(control for own in controls.values() for control in own)
        self._fail(
            {k: errors[c.key] for k, own in controls.items() for c in own if c.key in errors}
        )
        for key in wave.keys() - self._errors.keys():
            for name in set(self._owners[key]).intersection(names):
                self._announce(self._models[name], wave[key], self._owners[key][name])

    def _fail(self, causes: dict[str, str]) -> None:
        self._errors |= causes
        self._emit.fail(
            {name: cause for key, cause in causes.items() for name in self._owners[key]}
        )

    def _announce(self, model: PlannedModel, source: Source, step: int) -> None:
        plan, panel = self._plan, self._panel
        found = plan.extraction.perplexities(plan.store, source)
        figures = {name: value for name, value in found.items() if isinstance(value, float)}
        if not (plan.scoring and panel):
            self._emit(Scored(model.name, model.name, step, figures))
            return
        for row, design in plan.sweep.rows(model.id).items():
            scores = plan.scoring.scores(panel, source, design, between=model.is_between(step))
            means = {
                n: float(mean_of_known(v)) for n, v in scores.read("brain_score", "gain").items()
            }
            self._emit(Scored(model.name, row, step, figures | means))

    def _extract(self, sources: list[Source]) -> dict[str, str]:
        """Store what these lack of their features, and return the failures by source."""
        store, extraction = self._plan.store, self._plan.extraction
        keys = {source.key: extraction.keys(source) for source in sources}
        absent = set(store.missing(key for each in keys.values() for key in each))
        # A task is known by the last thing that it will store.
        needed = {
            lacking[-1]: source
            for source in sources
            if (lacking := [key for key in keys[source.key] if key in absent])
        }
        staged = stage_all(store, {key: source.files for key, source in needed.items()})
        sizes = {key: _MODEL_MEMORY_FACTOR * each.n_bytes(store) for key, each in needed.items()}
        calls = {
            key: partial(extract, store, extraction, needed[key], staged[key], self._runtime.device)
            for key in sorted(needed, key=lambda key: -sizes[key])
        }
        errors = {}
        for key in [key for key in calls if needed[key].in_memory]:
            try:  # the user's own objects stay in this process
                calls.pop(key)()
            except DamagedEntryError:
                raise
            except Exception as error:
                errors[key] = describe_failure(error)
        title = "Extracting features of {n} models"
        long = sum(sizes[key] > _SLOW_MODEL_BYTES for key in calls) > 1  # a core each is quicker
        needs = {"gpu": True, "memory_bytes": sizes.__getitem__, "long": long}
        errors |= self._runtime.run(title, store, calls, **needs)
        return {needed[key].key: cause for key, cause in errors.items()}

    def _score(self, controls: Iterable[Control]) -> dict[str, str]:
        """Do the controls' work and store their summaries. Returns the failures by summary."""
        store, wanted = self._plan.store, {control.key: control for control in controls}
        works = {key: wanted[key].work() for key in store.missing(wanted)}
        if not (works and (scoring := self._plan.scoring)):
            return {}
        joined: dict[Problem, Sequence[Batch]] = {}
        for problem, batches in (item for work in works.values() for item in work.items()):
            joined[problem] = [*dict.fromkeys([*joined.get(problem, []), *batches])]
        actors = self._plan.sweep.resources.actors
        pool = Pool(self._runtime, store, scoring.regression, joined, actors, scoring.memory_gb)
        causes = pool.score()
        errors = {key: causes[p] for key, work in works.items() for p in work if p in causes}
        calls = {key: wanted[key].store_summary for key in works if key not in errors}
        if sum(map(len, joined.values())) > _BATCHES_IN_THE_DRIVER:
            return errors | self._runtime.run("Summarising", store, calls)
        for call in calls.values():
            call()
        return errors
