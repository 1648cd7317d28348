"""Actors that score voxel shards. Only operators travel; each actor maps its own voxels."""

from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lmfmri.actors.runtime import Runtime, describe_failure, use_threads
from lmfmri.data.study import Fold
from lmfmri.data.subjects import Shard, map_shard
from lmfmri.encoding.operators import Criterion, Operators
from lmfmri.store import Store, make_key
from lmfmri.terminal import progress

if TYPE_CHECKING:
    from lmfmri.encoding.ridge import Solver

# Models whose operators exist at once: some are being scored while the next is built.
_MODELS_IN_FLIGHT = 3
_RETRIES = 3


@dataclass(frozen=True)
class Regression:
    """The ridge settings that change a result."""

    folds: list[Fold]
    alphas: list[float]
    criterion: Criterion

    def shard_key(self, design_key: str, shard: Shard) -> str:
        voxels = [shard.subject_key, shard.start, shard.stop]  # a subject's key holds the folds
        return make_key(
            "shard", design=design_key, voxels=voxels, alphas=self.alphas, criterion=self.criterion
        )


class Scorer:
    """The actor. It keeps one model's operators, and can lose them without harm."""

    def __init__(self, store: Store, regression: Regression, memory_gb: float, threads: int):
        use_threads(threads)
        self._store, self._regression, self._memory_gb = store, regression, memory_gb
        self._solvers: dict[str, Solver] = {}

    def build(self, design_key: str) -> Operators:
        runs = self._store.read_arrays(design_key)
        designs = [runs[str(fold.run)][fold.start : fold.stop] for fold in self._regression.folds]
        return Operators(designs, self._regression.alphas, memory_gb=self._memory_gb)

    def score(self, design_key: str, operators: list[Any], shard: Shard) -> None:
        """`operators` holds a reference, in a list so that Ray does not fetch it for each shard."""
        import ray

        from lmfmri.encoding.ridge import Solver

        regression = self._regression
        if design_key not in self._solvers:
            self._solvers.clear()
            self._solvers[design_key] = Solver(ray.get(operators[0]), regression.criterion)
        n_scans = [fold.stop - fold.start for fold in regression.folds]
        scores = self._solvers[design_key].score(map_shard(self._store, shard, n_scans))
        choice = np.searchsorted(scores.alphas, scores.fold_alpha).astype(np.uint8)
        arrays = {"fold_r": scores.fold_r.astype(np.float32), "fold_alpha_index": choice}
        self._store.write_arrays(regression.shard_key(design_key, shard), arrays)


def score_shards(
    runtime: Runtime,
    store: Store,
    regression: Regression,
    work: dict[str, list[Shard]],
    *,
    n_actors: int | None,
    memory_gb: float,
) -> dict[str, str]:
    """Score the shards listed under each design key, and return the failures by that key."""
    if not work:
        return {}
    shards = list(dict.fromkeys(shard for listed in work.values() for shard in listed))
    room = runtime.gpus or runtime.cpus
    size = min(n_actors or room, room, len(shards))
    threads = max(1, runtime.cpus // (room if runtime.gpus else size))
    import ray

    actor: Any = ray.remote(Scorer).options(
        num_cpus=min(threads, runtime.cpus / size),
        num_gpus=int(runtime.gpus > 0),
        max_restarts=_RETRIES,
        max_task_retries=_RETRIES,
    )
    pool = [actor.remote(store, regression, memory_gb, threads) for _ in range(size)]
    home = {shard: pool[index] for shard, index in _balance(shards, size).items()}
    keys, failures = list(work), {}
    # Actors take calls in order. Each model is built a turn early, so that no actor waits for it.
    built = {keys[0]: pool[0].build.remote(keys[0])}
    running: deque[tuple[str, list[Any]]] = deque()

    try:
        total = sum(map(len, work.values()))
        with progress(f"Scoring {total:,} shards on {size} actors", total) as advance:
            for turn, key in enumerate(keys, 1):
                if turn < len(keys):
                    built[keys[turn]] = pool[turn % size].build.remote(keys[turn])
                operators = [built.pop(key)]
                running.append((key, [home[s].score.remote(key, operators, s) for s in work[key]]))
                while len(running) > (_MODELS_IN_FLIGHT - 2 if turn < len(keys) else 0):
                    oldest, calls = running.popleft()
                    for call in calls:
                        try:
                            ray.get(call)
                        except ray.exceptions.RayError as error:
                            failures[oldest] = describe_failure(error)
                        advance(1)
    finally:
        for scorer in pool:
            ray.kill(scorer)
    return failures


def _balance(shards: list[Shard], n_actors: int) -> dict[Shard, int]:
    """Give each shard, largest first, to the actor with the fewest voxels so far."""
    loads, homes = np.zeros(n_actors, dtype=np.int64), {}
    for shard in sorted(shards, key=lambda shard: shard.start - shard.stop):
        homes[shard] = int(loads.argmin())
        loads[homes[shard]] += shard.stop - shard.start
    return homes
