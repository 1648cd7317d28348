"""Actors that score voxel shards. Only keys travel; each actor maps its own voxels."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lmfmri.actors.runtime import (
    RETRIES,
    Runtime,
    Steps,
    completed,
    describe_failure,
    raise_damage,
    use_threads,
)
from lmfmri.data.study import Fold
from lmfmri.data.subjects import SHARD_VOXELS, Shard, map_subject
from lmfmri.encoding.operators import Criterion, Operators
from lmfmri.errors import LmfmriError
from lmfmri.store import Store, make_key
from lmfmri.terminal import progress

if TYPE_CHECKING:
    from lmfmri.encoding.ridge import Solver

_MAX_SHARDS_PER_CALL = 8
_RESIZE_SECONDS = 2.0


@dataclass(frozen=True)
class Regression:
    """The ridge settings that change a result."""

    folds: list[Fold]
    alphas: list[float]
    criterion: Criterion

    def group_key(self, design_key: str) -> str:
        """A model's shards lie together, so that one listing finds those that are done."""
        return make_key("shard", design=design_key, alphas=self.alphas, criterion=self.criterion)

    def missing(self, store: Store, design_key: str, shards: list[Shard]) -> list[Shard]:
        stored = set(store.place.files(self.group_key(design_key)))
        return [shard for shard in shards if shard.name not in stored] if stored else shards


class Scorer:
    """The actor. It keeps one model's operators, and can lose them without harm."""

    def __init__(self, store: Store, regression: Regression, memory_gb: float, threads: int):
        use_threads(threads)
        self._store, self._regression, self._memory_gb = store, regression, memory_gb
        self._solvers: dict[str, Solver] = {}

    def ready(self) -> None:
        self._store.require_reachable()

    def score(self, design_key: str, shards: list[Shard]) -> None:
        store, regression = self._store, self._regression
        edges = np.cumsum([fold.stop - fold.start for fold in regression.folds])[:-1]
        subjects = {key: map_subject(store, key) for key in {s.subject_key for s in shards}}
        solver, group = self._solver(design_key), regression.group_key(design_key)
        for shard in shards:
            series = subjects[shard.subject_key][shard.start : shard.stop]
            scores = solver.score(np.split(series.T, edges))
            choice = np.searchsorted(scores.alphas, scores.fold_alpha).astype(np.uint8)
            arrays = {"fold_r": scores.fold_r.astype(np.float32), "fold_alpha_index": choice}
            store.write_arrays(f"{group}/{shard.name}", arrays)

    def _solver(self, design_key: str) -> "Solver":
        from lmfmri.encoding.ridge import Solver

        regression = self._regression
        if design_key not in self._solvers:
            self._solvers.clear()
            runs = self._store.read_arrays(design_key)
            designs = [runs[str(fold.run)][fold.start : fold.stop] for fold in regression.folds]
            operators = Operators(designs, regression.alphas, memory_gb=self._memory_gb)
            self._solvers[design_key] = Solver(operators, regression.criterion)
        return self._solvers[design_key]


class _Call(NamedTuple):
    """An actor that is still starting has no design."""

    actor: Any
    design: str = ""
    shards: tuple[Shard, ...] = ()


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
        shards: list[Shard],
        *,
        n_actors: int | None,
        memory_gb: float,
    ) -> None:
        self._runtime, self._store, self._regression = runtime, store, regression
        self._shards, self._n_actors, self._memory_gb = shards, n_actors, memory_gb
        self._waiting: deque[tuple[str, int]] = deque()  # models not begun, and their shards
        self._open: dict[str, deque[Shard]] = {}
        self._calls: dict[Any, _Call] = {}
        self._n_left = 0  # shards that no actor has been given
        self._n_useful = 0

    def score(self, designs: list[str], *, frugal: bool = False) -> Steps[dict[str, str]]:
        """Score every shard that is not stored, and return the failures by design key."""
        sizes = {design: len(self._missing(design)) for design in designs}
        self._waiting, self._open = deque(pair for pair in sizes.items() if pair[1]), {}
        self._n_left = sum(sizes.values())
        # Starting an actor takes seconds, so a model of a few voxels is not shared.
        n_voxels = sum(shard.stop - shard.start for shard in self._shards)
        self._n_useful = len(self._waiting) * math.ceil(n_voxels / SHARD_VOXELS)
        if not self._n_left:
            return {}
        import ray

        errors: dict[str, BaseException] = {}
        deaths, resized = Counter[str](), -_RESIZE_SECONDS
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
        return {design: describe_failure(error) for design, error in errors.items()}

    def _missing(self, design: str) -> list[Shard]:
        return self._regression.missing(self._store, design, self._shards)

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
        errors: dict[str, BaseException],
        deaths: Counter[str],
        advance: Callable[[float], None],
    ) -> None:
        import ray

        actor, design, shards = call = self._calls.pop(reference)
        try:
            ray.get(reference)
        except ray.exceptions.RayError as error:
            ray.kill(actor)
            deaths[design] += 1
            died = not isinstance(error, ray.exceptions.RayTaskError)
            if died and deaths[design] <= RETRIES and design not in errors:
                again = (
                    self._regression.missing(self._store, design, list(shards)) if shards else []
                )
                self._open.setdefault(design, deque()).extendleft(again)
                self._n_left += len(again)
                advance(len(shards) - len(again))
            elif not design:
                raise LmfmriError(f"No scorer starts: {describe_failure(error)}") from None
            else:
                errors.setdefault(design, error)
                self._n_left -= len(self._open.pop(design, ()))
            return
        advance(len(shards))
        self._assign(call)

    def _assign(self, last: _Call) -> None:
        import ray

        self._open = {design: shards for design, shards in self._open.items() if shards}
        design = last.design
        while design not in self._open and self._waiting:
            design, expected = self._waiting.popleft()
            # An actor of an earlier pool may have stored one more shard as it was being ended.
            if missing := self._missing(design):
                self._open[design] = deque(missing)
            self._n_left += len(missing) - expected
        if not self._open:
            ray.kill(last.actor)
            return
        if design not in self._open:
            design = max(self._open, key=lambda each: len(self._open[each]))
        # Calls shrink towards the end, so that all actors finish together.
        size = min(_MAX_SHARDS_PER_CALL, max(1, self._n_left // (2 * len(self._calls) + 2)))
        queue = self._open[design]
        shards = tuple(queue.popleft() for _ in range(min(size, len(queue))))
        self._n_left -= len(shards)
        self._calls[last.actor.score.remote(design, list(shards))] = _Call(
            last.actor, design, shards
        )
