"""Ray, started only when needed: a cluster's, or an embedded one that listens on loopback."""

import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple, Self

from threadpoolctl import threadpool_limits

from lmfmri.actors.capacity import (
    AUTOSCALER_CONFIG,
    Capacity,
    Node,
    allowed_cpus,
    autoscaler_config,
)
from lmfmri.actors.embedded import start_embedded
from lmfmri.actors.watchman import Watchman
from lmfmri.errors import DamagedEntryError, InputError, LmfmriError, describe_failure, root_cause
from lmfmri.store import Store
from lmfmri.terminal import progress

type Calls = Mapping[str, Callable[[], object]]  # by the key that each stores
type Outcome = tuple[str, BaseException | None]

RETRIES = 10  # after a process or its node dies, as spot instances do
_POLL_SECONDS = 0.05
_START_SECONDS = 10.0  # about what Ray and its first workers take to start


class StoppedError(Exception):
    """`Runtime.stopping` was set while this thread was waiting."""


class Share(NamedTuple):
    """What each of some workers gets. `options` are Ray's; `most` of them can run at once."""

    threads: int
    options: dict[str, int]
    most: int


def use_threads(n: int) -> None:
    """Size a worker's thread pools: those already loaded, and those that load later."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[name] = str(n)
    threadpool_limits(n)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(n)


def worker_threads() -> int:
    """Return what `use_threads` last set."""
    return int(os.environ["OMP_NUM_THREADS"])


def raise_damage(errors: Iterable[BaseException]) -> None:
    """Raise any damaged entry among these, so that the driver computes it again."""
    for cause in map(root_cause, errors):
        if isinstance(cause, DamagedEntryError):
            raise DamagedEntryError(cause.key)


class Runtime:
    """Ray, as a context. It joins one that the caller has started, or that RAY_ADDRESS names.

    Attributes
    ----------
    device : what work that can use a GPU is to run on.
    is_small : whether the sweep's tasks may run in the driver, until they prove to be slow.
    beside_trials : whether work must fit beside running trials, and so takes one thread a worker.
    stopping : ends the waiting of another thread, which then cancels its work.
    """

    def __init__(self, cpus: int | None = None, gpus: int | None = None) -> None:
        self._asked = (cpus, gpus)
        self._exit = ExitStack()
        self._started = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.attached = self._started or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
        self.device = "cpu" if gpus == 0 else "auto"
        has_autoscaler = self.attached and AUTOSCALER_CONFIG.expanduser().is_file()
        self._watchman = Watchman() if has_autoscaler else None
        self.is_small = False
        self.beside_trials, self.stopping = False, threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    @property
    def prefers_driver(self) -> bool:
        return self.is_small and not (self._started or self.attached)

    def start(self) -> None:
        if not self._started:
            self._join() if self.attached else start_embedded(self._exit, *self._asked)
            self._started = True

    def capacity(self) -> Capacity:
        self.start()
        alive = [Node.of(n["Resources"]) for n in sys.modules["ray"].nodes() if n["Alive"]]
        capacity = Capacity.of(alive, autoscaler_config() if self.attached else None)
        if not capacity.largest:
            raise InputError("The Ray cluster has no CPUs for work, and no workers to add.")
        return capacity.without_gpus() if self.device == "cpu" else capacity

    def share(self, n_workers: int, *, gpu: bool, memory: float = 0) -> Share:
        """Share the cluster among up to that many workers, each with a `gpu` if there are any."""
        capacity = self.capacity()
        gpus, memory = int(gpu and capacity.gpus > 0), min(memory, capacity.node_memory)
        most = capacity.slots(1, gpus, memory)
        threads = cpus = 1 if self.beside_trials else capacity.threads(min(n_workers, most), gpus)
        if self.beside_trials and not gpus and len(capacity.largest) == 1 == len(capacity.alive):
            # On one machine the trials may hold every CPU for days, so one worker runs regardless.
            free = sys.modules["ray"].available_resources().get("CPU", 0)
            cpus, most = (1, min(most, int(free))) if free >= 1 else (0, 1)
        return Share(threads, {"num_cpus": cpus, "num_gpus": gpus, "memory": int(memory)}, most)

    def watch(self) -> None:
        """Raise if the work has waited long for a worker, and the cluster has none."""
        if self._watchman:
            self._watchman.check()

    def completed(self, references: Iterable[Any]) -> list[Any]:
        """Wait briefly for one call to end, and return all that have."""
        import ray

        if self.stopping.is_set():
            raise StoppedError
        self.watch()
        waiting = list(references)
        ray.wait(waiting, timeout=_POLL_SECONDS, fetch_local=False)
        return ray.wait(waiting, num_returns=len(waiting), timeout=0, fetch_local=False)[0]

    def tasks(
        self,
        title: str,
        store: Store,
        calls: Calls,
        *,
        gpu: bool = False,
        memory_bytes: Callable[[str], float] = lambda key: 0,
        long: bool = False,
    ) -> dict[str, BaseException]:
        """Run each call, unless its key is stored, and return the failures by key.

        Calls that are known to be `long` go to Ray's workers even in a small sweep.
        """
        if not (waiting := deque(store.missing(calls))):
            return {}
        failures: dict[str, BaseException] = {}
        with progress(title.format(n=len(waiting)), len(waiting)) as advance:
            outcomes = _in_the_driver(calls, waiting) if self.prefers_driver and not long else []
            for key, error in chain(
                outcomes, self._on_workers(store, calls, waiting, gpu, memory_bytes)
            ):
                if error:
                    failures[key] = error
                advance(1)
        raise_damage(failures.values())
        return failures

    def _on_workers(
        self,
        store: Store,
        calls: Calls,
        waiting: deque[str],
        gpu: bool,
        memory_bytes: Callable[[str], float],
    ) -> Iterator[Outcome]:
        if not waiting:
            return
        share, most_memory = self.share(len(waiting), gpu=gpu), self.capacity().node_memory
        import ray

        # A worker that has used a GPU holds its memory until it exits.
        task = ray.remote(max_calls=share.options["num_gpus"], max_retries=RETRIES)(_call)
        # Ray queues those that ask for a CPU. Only the next few hold their arguments.
        window = 2 * share.most if share.options["num_cpus"] else share.most
        pending: dict[Any, str] = {}
        try:
            while waiting or pending:
                while waiting and len(pending) < window:
                    key = waiting.popleft()
                    memory = int(min(memory_bytes(key), most_memory))
                    sized = task.options(**share.options | {"memory": memory})
                    pending[sized.remote(store, key, calls[key], share.threads)] = key
                for reference in self.completed(pending):
                    key = pending.pop(reference)
                    try:
                        ray.get(reference)
                    except ray.exceptions.RayError as error:
                        yield key, root_cause(error)
                    else:
                        yield key, None
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)

    def run(self, title: str, store: Store, calls: Calls, **needs: Any) -> dict[str, str]:
        """Run tasks that may fail, and return the causes by key."""
        failures = self.tasks(title, store, calls, **needs)
        return {key: describe_failure(error) for key, error in failures.items()}

    def require(self, title: str, store: Store, calls: Calls, **needs: Any) -> None:
        """Run tasks that the sweep cannot do without."""
        if errors := list(self.tasks(title, store, calls, **needs).values()):
            kind = InputError if isinstance(errors[0], InputError) else LmfmriError
            raise kind(describe_failure(errors[0]))

    def _join(self) -> None:
        import ray

        try:
            ray.init(os.environ["RAY_ADDRESS"], log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"RAY_ADDRESS names no running cluster: {error}") from None
        self._exit.callback(ray.shutdown)


def _in_the_driver(calls: Calls, waiting: deque[str]) -> Iterator[Outcome]:
    """Take calls off the queue for as long as workers would not finish the rest sooner."""
    saved_share, seconds = 1 - 1 / allowed_cpus(), 0.0
    while len(waiting) == 1 or (waiting and seconds * len(waiting) * saved_share < _START_SECONDS):
        key, began = waiting.popleft(), time.monotonic()
        try:
            calls[key]()
        except Exception as error:  # as on a worker, it fails only its own part
            yield key, error
        else:
            yield key, None
        seconds = time.monotonic() - began


def _call(store: Store, key: str, call: Callable[[], object], threads: int) -> None:
    use_threads(threads)
    store.require_reachable()
    if not store.has(key):  # an earlier attempt may have died just after storing it
        call()
