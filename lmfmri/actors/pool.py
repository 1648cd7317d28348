"""The scoring actors, and how work is shared among them. Only keys travel."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from lmfmri.actors.runtime import RETRIES, Runtime, raise_damage, use_threads
from lmfmri.data.subject import SHARD_VOXELS, Shard
from lmfmri.encoding.splits import Splits
from lmfmri.errors import DamagedEntryError, LmfmriError, describe_failure
from lmfmri.scoring.problems import Batch, Problem, Regression, Work, bundles
from lmfmri.scoring.scorer import Fitter
from lmfmri.store import Store
from lmfmri.terminal import progress

_MOST_SHARDS = {"cpu": 8, "auto": 128}  # in a call, by device
_RESIZE_SECONDS = 2.0
_DRIVER_SECONDS = 10.0  # less work than this is done before actors would have started
_SMALL_SWEEP_SECONDS = 60.0  # if Ray itself has yet to start; the driver uses every core


class Scorer:
    """The actor. It keeps its last solver, and nothing that the store does not have."""

    def __init__(
        self,
        store: Store,
        regression: Regression,
        memory_gb: float,
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        """Without `threads` it is no actor, but works in the driver."""
        if threads:
            use_threads(threads)
        self._store, self._regression = store, regression
        self._resources = (memory_gb, device)
        self._fitter: Fitter | None = None

    def ready(self) -> None:
        self._store.require_reachable()

    def score(self, problem: Problem, batches: list[Batch]) -> None:
        for splits, alike in groupby(batches, key=lambda batch: batch.splits):
            if not self._fitter or (self._fitter.problem, self._fitter.splits) != (problem, splits):
                self._fitter = None  # frees its memory first
                self._fitter = Fitter(
                    self._store, self._regression, problem, splits, *self._resources
                )
            self._fitter.score(list(alike))


class _Call(NamedTuple):
    """What an actor is doing. One that is still starting has no problem."""

    actor: Any
    problem: Problem | None = None
    shards: tuple[Batch, ...] = ()


class Pool:
    """Actors that exist only while there are shards to score, as many as the cluster has room for.

    An actor keeps to its model, then takes a new one, and helps with another's only when none is
    left. So operators are built about once each, and never cross the network.
    """

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        regression: Regression,
        work: Work,
        actors: int | None,
        memory_gb: float,
    ) -> None:
        self._runtime, self._store, self._regression = runtime, store, regression
        self._work, self._actors, self._memory_gb = work, actors, memory_gb
        self._waiting: deque[tuple[Problem, int]] = deque()  # models not begun, and their shards
        self._open: dict[Problem, deque[Batch]] = {}
        self._calls: dict[Any, _Call] = {}
        self._n_left = 0  # shards that no actor has been given
        self._n_useful = self._most_shards = 0

    def score(self) -> dict[Problem, str]:
        """Score every shard that is not stored, and return the failures."""
        sizes, seconds = {}, 0.0
        for problem in self._work:
            sizes[problem] = len(missing := self._missing(problem))
            seconds += _estimate_seconds(missing)
        limit = _SMALL_SWEEP_SECONDS if self._runtime.prefers_driver else _DRIVER_SECONDS
        if seconds < limit and not (self._actors or self._runtime.beside_trials):
            return self._score_here([problem for problem, size in sizes.items() if size])
        self._waiting, self._open = deque(pair for pair in sizes.items() if pair[1]), {}
        self._n_left = sum(sizes.values())
        self._n_useful = sum(_useful_actors(self._work[problem]) for problem, _ in self._waiting)
        if not self._n_left:
            return {}
        import ray

        errors: dict[Problem, BaseException] = {}
        deaths, resized = Counter[Problem | None](), -_RESIZE_SECONDS
        with progress(f"Scoring {self._n_left:,} shards", self._n_left) as advance:
            try:
                while self._n_left or any(call.shards for call in self._calls.values()):
                    if not self._calls or time.monotonic() - resized > _RESIZE_SECONDS:
                        self._grow()
                        resized = time.monotonic()
                    for reference in self._runtime.completed(self._calls):
                        self._collect(reference, errors, deaths, advance)
            finally:
                while self._calls:
                    ray.kill(self._calls.popitem()[1].actor)
        raise_damage(errors.values())
        return {problem: describe_failure(error) for problem, error in errors.items()}

    def _score_here(self, problems: list[Problem]) -> dict[Problem, str]:
        if not problems:
            return {}
        scorer, errors = Scorer(self._store, self._regression, self._memory_gb), {}
        with progress(f"Scoring {len(problems):,} fits", len(problems)) as advance:
            for problem in problems:
                try:
                    scorer.score(problem, self._missing(problem))
                except DamagedEntryError, OSError:
                    raise
                except Exception as error:  # as from an actor, it fails only its own model
                    errors[problem] = describe_failure(error)
                advance(1)
        return errors

    def _missing(self, problem: Problem) -> list[Batch]:
        return self._regression.missing(self._store, problem, self._work[problem])

    def _grow(self) -> None:
        """Ask for every actor that could be used. Those that wait make an autoscaler add nodes."""
        import ray

        memory_gb, working = self._memory_gb, sum(bool(c.shards) for c in self._calls.values())
        wanted = min(self._actors or self._n_useful, working + self._n_left)
        memory = 0 if self._runtime.capacity().gpus else memory_gb * 1e9
        share = self._runtime.share(wanted, gpu=True, memory=memory)
        device = "auto" if share.options["num_gpus"] else "cpu"
        self._most_shards = _MOST_SHARDS[device]
        for _ in range(min(wanted, share.most) - len(self._calls)):
            kind: Any = ray.remote(Scorer).options(**share.options)
            actor = kind.remote(self._store, self._regression, memory_gb, device, share.threads)
            self._calls[actor.ready.remote()] = _Call(actor)

    def _collect(
        self,
        reference: Any,
        errors: dict[Problem, BaseException],
        deaths: Counter[Problem | None],
        advance: Callable[[float], None],
    ) -> None:
        import ray

        actor, problem, shards = call = self._calls.pop(reference)
        try:
            ray.get(reference)
        except ray.exceptions.RayError as error:
            ray.kill(actor)
            deaths[problem] += 1
            died = not isinstance(error, ray.exceptions.RayTaskError)
            retry = died and deaths[problem] <= RETRIES and problem not in errors
            if problem is None:
                if not retry:
                    raise LmfmriError(f"No scorer starts: {describe_failure(error)}") from None
            elif retry:
                again = self._regression.missing(self._store, problem, shards)
                self._open.setdefault(problem, deque()).extendleft(again)
                self._n_left += len(again)
                advance(len(shards) - len(again))
            else:
                errors.setdefault(problem, error)
                self._n_left -= len(self._open.pop(problem, ()))
            return
        advance(len(shards))
        self._assign(call)

    def _assign(self, last: _Call) -> None:
        import ray

        self._open = {problem: shards for problem, shards in self._open.items() if shards}
        problem = last.problem
        while problem not in self._open and self._waiting:
            problem, expected = self._waiting.popleft()
            # An actor of an earlier pool may have stored one more shard as it was being ended.
            if missing := self._missing(problem):
                self._open[problem] = deque(missing)
            self._n_left += len(missing) - expected
        if not self._open:
            ray.kill(last.actor)
            return
        if problem is None or problem not in self._open:
            problem = max(self._open, key=lambda each: len(self._open[each]))
        # Calls shrink towards the end, so that all actors finish together.
        size = min(self._most_shards, max(1, self._n_left // (2 * len(self._calls) + 2)))
        queue = self._open[problem]
        leading: Any = takewhile(lambda batch: isinstance(batch, Shard), queue)
        size = max(size, len(next(bundles(leading), [])))
        shards = tuple(queue.popleft() for _ in range(min(size, len(queue))))
        self._n_left -= len(shards)
        self._calls[last.actor.score.remote(problem, list(shards))] = _Call(
            last.actor, problem, shards
        )


def _estimate_seconds(batches: Sequence[Batch]) -> float:
    """Return about the longest that one problem's batches take on one core."""
    voxels = Counter[Splits]()
    for batch in batches:
        voxels[batch.splits] += batch.cost
    n_rows = {splits: sum(splits.stored_sizes()) for splits in voxels}
    return sum(0.2 + n_rows[s] ** 2 * (2 * n_rows[s] + n / 2) / 1e9 for s, n in voxels.items())


def _useful_actors(batches: Sequence[Batch]) -> int:
    """Starting an actor takes seconds, so a few voxels are shared only if their folds differ."""
    n_solvers = len({batch.splits for batch in batches})
    return max(n_solvers, math.ceil(sum(batch.cost for batch in batches) / SHARD_VOXELS))
