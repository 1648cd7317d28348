"""From models to their features and scores, in waves that can begin while others still train."""

from collections.abc import Iterable
from functools import partial

from lmfmri.actors.features import extract
from lmfmri.actors.runtime import Runtime, Steps, describe_failure, finish
from lmfmri.actors.scoring import Pool
from lmfmri.errors import LmfmriError
from lmfmri.models.sources import Source
from lmfmri.sweep.entries import Entry, checkpoint_source
from lmfmri.sweep.ledger import Ledger
from lmfmri.sweep.plan import Plan
from lmfmri.sweep.preparation import stage_all
from lmfmri.sweep.summary import Brains
from lmfmri.training.job import Job

# Loading and running a model takes about this many times the size of its files.
_MODEL_MEMORY_FACTOR = 3
_SHARDS_IN_THE_DRIVER = 100  # so few are summarised sooner than a task would start


class Evaluation:
    """A wave holds resources only for work that is ready, so it and the trials cannot deadlock."""

    def __init__(self, runtime: Runtime, plan: Plan, brains: Brains | None, ledger: Ledger) -> None:
        self._runtime, self._plan, self._brains, self._ledger = runtime, plan, brains, ledger
        self._names: dict[str, list[str]] = {}  # the models that each source belongs to
        self._ready: dict[str, Source] = {}
        self._wave: Steps[None] | None = None
        self._errors: dict[str, str] = {}
        self._interrupted: LmfmriError | OSError | None = None

    def expect(self, entries: list[Entry]) -> None:
        """Take note of the entries, and queue those of their sources that exist."""
        sources = [source for entry in entries for source in entry.sources.values()]
        absent = set(self._plan.store.missing(s.checkpoint for s in sources if s.checkpoint))
        self._ready |= {s.key: s for s in sources if s.checkpoint not in absent}
        for entry in entries:
            for source in entry.sources.values():
                self._names.setdefault(source.key, []).append(entry.name)
        self._ledger.expect(
            {e.name: [self._last_key(source) for source in e.sources.values()] for e in entries}
        )

    def report(self, job: Job, step: int, n_steps: int, checkpointed: bool) -> None:
        self._ledger.running[job.settings.name] = f"training, step {step:,} of {n_steps:,}"
        if checkpointed:
            source = checkpoint_source(job, step)
            self._ready[source.key] = source

    def ended(self, job: Job) -> None:
        self._ledger.running.pop(job.settings.name, None)

    def idle(self, *, room: bool) -> None:
        """Take a step. An error waits until the trials have ended, since it need not stop them."""
        try:
            if room and self._ready and self._wave is None and self._interrupted is None:
                self._wave, self._ready = self._evaluate(self._ready.values(), frugal=True), {}
            if self._wave is not None and next(self._wave, True):
                self._wave = None
            self._ledger.save(now=False)
        except (LmfmriError, OSError) as error:
            self._wave, self._interrupted = None, error

    def complete(self, entries: list[Entry]) -> list[Entry]:
        """Evaluate all that is left, and return the entries of which nothing failed."""
        if self._interrupted:
            raise self._interrupted
        self.close()  # a frugal wave would leave most of the cluster idle
        finish(self._evaluate(s for entry in entries for s in entry.sources.values()))
        for entry in entries:
            for source in entry.sources.values():
                if source.key in self._errors:
                    self._ledger.failures[entry.name] = self._errors[source.key]
        return [entry for entry in entries if entry.name not in self._ledger.failures]

    def close(self) -> None:
        if self._wave is not None:
            self._wave.close()

    def _last_key(self, source: Source) -> str:
        if self._brains:
            return self._brains.summary_key(source)
        return "".join(self._plan.stimulus.keys(source)[-1:])

    def _evaluate(self, sources: Iterable[Source], *, frugal: bool = False) -> Steps[None]:
        wave = {source.key: source for source in sources if source.key not in self._errors}
        names = [name for key in wave for name in self._names.get(key, [])]
        with self._ledger.working(names, "extracting features"):
            yield from self._extract(list(wave.values()), frugal)
        if self._brains:
            with self._ledger.working(names, "scoring"):
                left = [source for source in wave.values() if source.key not in self._errors]
                yield from self._score(self._brains, left, frugal)

    def _extract(self, sources: list[Source], frugal: bool) -> Steps[None]:
        store, stimulus = self._plan.store, self._plan.stimulus
        keys = {source.key: stimulus.keys(source) for source in sources}
        absent = set(store.missing(key for each in keys.values() for key in each))
        # A task is known by the last thing that it will store.
        needed = {
            lacking[-1]: source
            for source in sources
            if (lacking := [key for key in keys[source.key] if key in absent])
        }
        staged = stage_all(store, {key: source.files for key, source in needed.items()})
        sizes = {
            key: _MODEL_MEMORY_FACTOR * source.n_bytes(store) for key, source in needed.items()
        }
        calls = {
            key: partial(extract, store, stimulus, needed[key], staged[key])
            for key in sorted(needed, key=lambda key: -sizes[key])
        }
        errors = yield from self._runtime.tasks(
            "Extracting features of {n} models",
            store,
            calls,
            gpu=True,
            memory_bytes=sizes.__getitem__,
            frugal=frugal,
        )
        self._errors |= {needed[key].key: describe_failure(e) for key, e in errors.items()}

    def _score(self, brains: Brains, sources: list[Source], frugal: bool) -> Steps[None]:
        store, resources = self._plan.store, self._plan.sweep.resources
        by_summary = {brains.summary_key(source): source for source in sources}
        needed = {key: by_summary[key] for key in store.missing(by_summary)}
        designs = {self._plan.stimulus.design_key(source): source for source in needed.values()}
        shards = list(dict.fromkeys(shard for each in brains.subjects for shard in each.shards))
        pool = Pool(
            self._runtime,
            store,
            brains.plan.regression,
            shards,
            n_actors=resources.actors,
            memory_gb=resources.memory_gb,
        )
        causes = yield from pool.score(list(designs), frugal=frugal)
        self._errors |= {designs[key].key: cause for key, cause in causes.items()}
        calls = {k: brains.summariser(s) for k, s in needed.items() if s.key not in self._errors}
        if len(calls) * len(shards) <= _SHARDS_IN_THE_DRIVER:
            for call in calls.values():
                call()
                yield
            return
        errors = yield from self._runtime.tasks("Summarising {n} models", store, calls, frugal=True)
        self._errors |= {needed[key].key: describe_failure(e) for key, e in errors.items()}
