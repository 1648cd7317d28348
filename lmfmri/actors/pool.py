"""The scoring actors, and how work is shared among them. Only keys travel."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from lmfmri.actors.problems import Part, Problem, Regression, bundles
from lmfmri.actors.runtime import RETRIES, Runtime, Steps, completed, describe_failure, raise_damage
from lmfmri.actors.scoring import Scorer
from lmfmri.data.subjects import SHARD_VOXELS, Shard
from lmfmri.errors import LmfmriError
from lmfmri.store import Store
from lmfmri.terminal import progress

_MAX_SHARDS_PER_CALL = 8
_RESIZE_SECONDS = 2.0


class _Call(NamedTuple):
    """An actor that is still starting has no problem."""

    actor: Any
    problem: Problem | None = None
    shards: tuple[Part, ...] = ()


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
        work: Mapping[Problem, Sequence[Part]],
        *,
        n_actors: int | None,
        memory_gb: float,
    ) -> None:
        self._runtime, self._store, self._regression = runtime, store, regression
        self._work, self._n_actors, self._memory_gb = work, n_actors, memory_gb
        self._waiting: deque[tuple[Problem, int]] = deque()  # models not begun, and their shards
        self._open: dict[Problem, deque[Part]] = {}
        self._calls: dict[Any, _Call] = {}
        self._n_left = 0  # shards that no actor has been given
        self._n_useful = 0

    def score(self, *, frugal: bool = False) -> Steps[dict[Problem, str]]:
        """Score every shard that is not stored, and return the failures."""
        sizes = {problem: len(self._missing(problem)) for problem in self._work}
        self._waiting, self._open = deque(pair for pair in sizes.items() if pair[1]), {}
        self._n_left = sum(sizes.values())
        # Starting an actor takes seconds, so a model of a few voxels is not shared.
        self._n_useful = sum(
            max(1, math.ceil(sum(part.cost for part in self._work[problem]) / SHARD_VOXELS))
            for problem, _ in self._waiting
        )
        if not self._n_left:
            return {}
        import ray

        errors: dict[Problem, BaseException] = {}
        deaths, resized = Counter[Problem | None](), -_RESIZE_SECONDS
        with progress(f"Scoring {self._n_left:,} shards", self._n_left) as advance:
            try:
                while self._n_left or any(call.shards for call in self._calls.values()):
                    if not self._calls or time.monotonic() - resized > _RESIZE_SECONDS:
                        self._grow(frugal)
                        resized = time.monotonic()
                    for reference in completed(self._calls):
                        self._collect(reference, errors, deaths, advance)
                    yield
            finally:
                while self._calls:
                    ray.kill(self._calls.popitem()[1].actor)
        raise_damage(errors.values())
        return {problem: describe_failure(error) for problem, error in errors.items()}

    def _missing(self, problem: Problem) -> list[Part]:
        return self._regression.missing(self._store, problem, self._work[problem])

    def _grow(self, frugal: bool) -> None:
        """Ask for every actor that could be used. Those that wait make an autoscaler add nodes."""
        import ray

        capacity = self._runtime.capacity()
        gpus = int(capacity.gpus > 0)
        memory = 0 if gpus else min(self._memory_gb * 1e9, capacity.node_memory)
        working = sum(bool(call.shards) for call in self._calls.values())
        room = capacity.slots(1, gpus, memory)
        size = min(self._n_actors or min(room, self._n_useful), room, working + self._n_left)
        threads = 1 if frugal else capacity.threads(size, gpus)
        options = {"num_cpus": threads, "num_gpus": gpus, "memory": int(memory)}
        for _ in range(size - len(self._calls)):
            kind: Any = ray.remote(Scorer).options(**options)
            actor = kind.remote(self._store, self._regression, self._memory_gb, threads)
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
        size = min(_MAX_SHARDS_PER_CALL, max(1, self._n_left // (2 * len(self._calls) + 2)))
        queue = self._open[problem]
        leading: Any = takewhile(lambda part: isinstance(part, Shard), queue)
        size = max(size, len(next(bundles(leading), [])))
        shards = tuple(queue.popleft() for _ in range(min(size, len(queue))))
        self._n_left -= len(shards)
        self._calls[last.actor.score.remote(problem, list(shards))] = _Call(
            last.actor, problem, shards
        )
