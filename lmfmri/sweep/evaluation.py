"""From models to their features and scores, in waves that can begin while others still train."""

from collections.abc import Iterable, Sequence
from functools import partial

from lmfmri.actors.features import extract
from lmfmri.actors.pool import Pool
from lmfmri.actors.problems import Part, Problem
from lmfmri.actors.runtime import Runtime, Steps, describe_failure, finish
from lmfmri.actors.summaries import store_result
from lmfmri.encoding.settings import design_labels
from lmfmri.errors import LmfmriError
from lmfmri.models.sources import Source
from lmfmri.sweep.brains import Brains, Finding
from lmfmri.sweep.entries import Entry, checkpoint_source
from lmfmri.sweep.ledger import Ledger
from lmfmri.sweep.plan import Plan
from lmfmri.sweep.preparation import stage_all
from lmfmri.training.job import Job

# Loading and running a model takes about this many times the size of its files.
_MODEL_MEMORY_FACTOR = 3
_PARTS_IN_THE_DRIVER = 2000  # so few are summarised sooner than a task would start


class Evaluation:
    """A wave holds resources only for work that is ready, so it and the trials cannot deadlock."""

    def __init__(self, runtime: Runtime, plan: Plan, brains: Brains | None, ledger: Ledger) -> None:
        self._runtime, self._plan, self._brains, self._ledger = runtime, plan, brains, ledger
        self._names: dict[str, list[str]] = {}  # the models that each source belongs to
        self._ready: dict[str, Source] = {}
        self._finals: set[str] = set()  # the sources that are a model itself
        self._wave: Steps[None] | None = None
        self._errors: dict[str, str] = {}
        self._interrupted: LmfmriError | OSError | None = None

    def expect(self, entries: list[Entry]) -> None:
        """Take note of the entries, and queue those of their sources that exist."""
        sources = [source for entry in entries for source in entry.sources.values()]
        absent = set(self._plan.store.missing(s.checkpoint for s in sources if s.checkpoint))
        self._ready |= {s.key: s for s in sources if s.checkpoint not in absent}
        self._finals |= {entry.source.key for entry in entries}
        for entry in entries:
            for source in entry.sources.values():
                self._names.setdefault(source.key, []).append(entry.name)
        self._ledger.expect(
            {e.name: [k for s in e.sources.values() for k in self._last_keys(s)] for e in entries}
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

    def partition(self, brains: Brains, entries: list[Entry]) -> dict[tuple[str, str], Finding]:
        """Compute each partition whose two models have been scored, and return them by name."""
        sweep, sources = self._plan.sweep, {entry.name: entry.source for entry in entries}
        findings = {
            (a + label, b + label): brains.partition(sources[a], sources[b], design)
            for a, b in sweep.controls.partitions
            for design, label in zip(sweep.designs, design_labels(sweep.designs), strict=True)
            if {a, b} <= set(sources)
        }
        names = {pair: "the partition of {} and {}".format(*pair) for pair in findings}
        self._ledger.expect({names[pair]: [each.key] for pair, each in findings.items()})
        with self._ledger.working(names.values(), "scoring"):
            finish(self._score(brains, [(names[p], each) for p, each in findings.items()], False))
        self._ledger.failures |= {n: self._errors[n] for n in names.values() if n in self._errors}
        return {pair: f for pair, f in findings.items() if names[pair] not in self._errors}

    def close(self) -> None:
        if self._wave is not None:
            self._wave.close()

    def _last_keys(self, source: Source) -> list[str]:
        if self._brains:
            return [finding.key for finding in self._findings(self._brains, source)]
        return self._plan.stimulus.keys(source)[-1:]

    def _findings(self, brains: Brains, source: Source) -> list[Finding]:
        final, designs = source.key in self._finals, self._plan.sweep.designs
        return [f for each in designs for f in brains.findings(source, each, final=final).values()]

    def _evaluate(self, sources: Iterable[Source], *, frugal: bool = False) -> Steps[None]:
        wave = {source.key: source for source in sources if source.key not in self._errors}
        names = [name for key in wave for name in self._names.get(key, [])]
        with self._ledger.working(names, "extracting features"):
            yield from self._extract(list(wave.values()), frugal)
        if self._brains:
            with self._ledger.working(names, "scoring"):
                left = [
                    (key, finding)
                    for key, source in wave.items()
                    for finding in self._findings(self._brains, source)
                    if key not in self._errors
                ]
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

    def _score(
        self, brains: Brains, findings: list[tuple[str, Finding]], frugal: bool
    ) -> Steps[None]:
        """Each finding comes with the key under which its failure is recorded."""
        store, resources = self._plan.store, self._plan.sweep.resources
        wanted = {finding.key: finding for _, finding in findings}
        plans = {key: wanted[key].plan() for key in store.missing(wanted)}
        work: dict[Problem, Sequence[Part]] = {}
        for problem, parts in (item for each, _ in plans.values() for item in each.items()):
            work[problem] = [*dict.fromkeys([*work[problem], *parts])] if problem in work else parts
        pool = Pool(
            self._runtime,
            store,
            brains.plan.regression,
            work,
            n_actors=resources.actors,
            memory_gb=resources.memory_gb,
        )
        causes = yield from pool.score(frugal=frugal)
        failed = {key: causes[p] for key, (each, _) in plans.items() for p in each if p in causes}
        calls = {
            key: partial(store_result, store, key, summarise)
            for key, (_, summarise) in plans.items()
            if key not in failed
        }
        if sum(map(len, work.values())) <= _PARTS_IN_THE_DRIVER:
            for call in calls.values():
                call()
                yield
        else:
            errors = yield from self._runtime.tasks("Summarising", store, calls, frugal=True)
            failed |= {key: describe_failure(error) for key, error in errors.items()}
        self._errors |= {owner: failed[each.key] for owner, each in findings if each.key in failed}
