"""Ray, started only when needed: a cluster's, or an embedded one that listens on loopback."""

import logging
import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self
from unittest import mock

from threadpoolctl import threadpool_limits

from lmfmri.actors.capacity import Capacity, Node, allowed_cpus, autoscaler_config
from lmfmri.errors import DamagedEntryError, InputError, LmfmriError
from lmfmri.guard import guarded
from lmfmri.store import Store
from lmfmri.terminal import note, progress

type Steps[T] = Generator[None, None, T]  # work that never blocks for long between its steps

RETRIES = 10  # after a process or its node dies, as spot instances do
_POLL_SECONDS = 0.05

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps Linux on loopback too
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for large tensors, which saves most page faults
}
# How long Ray's processes wait for each other, unless the user has said.
_PATIENCE = {
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "300",
}
_STARTS = 3
_MAX_TEMP_PATH = 25  # Ray adds some 80 bytes, and a socket's path may have 107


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


def root_cause(error: BaseException) -> BaseException:
    while getattr(error, "cause", None):
        error = error.cause  # type: ignore[attr-defined]
    return error


def describe_failure(error: BaseException) -> str:
    """Give the cause of a remote failure in one line."""
    cause = root_cause(error)
    text = " ".join(str(cause).split())
    return text if isinstance(cause, LmfmriError) else f"{type(cause).__name__}: {text[:500]}"


def raise_damage(errors: Iterable[BaseException]) -> None:
    """A damaged entry is no failure of the work that read it: the driver computes it again."""
    for cause in map(root_cause, errors):
        if isinstance(cause, DamagedEntryError):
            raise DamagedEntryError(cause.key)


def finish[T](steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def completed(references: Iterable[Any]) -> list[Any]:
    """Wait briefly for one call to end, and return all that have."""
    import ray

    waiting = list(references)
    ray.wait(waiting, timeout=_POLL_SECONDS, fetch_local=False)
    return ray.wait(waiting, num_returns=len(waiting), timeout=0, fetch_local=False)[0]


class Runtime:
    """Use as a context. It joins a Ray that the caller has started, or that RAY_ADDRESS names."""

    def __init__(self, cpus: int | None = None, gpus: int | None = None) -> None:
        self._asked = (cpus, gpus)
        self._exit = ExitStack()
        running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self._started = running
        self.attached = running or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    def start(self) -> None:
        if not self._started:
            self._join() if self.attached else self._start_embedded()
            self._started = True

    def capacity(self) -> Capacity:
        self.start()
        alive = [Node.of(n["Resources"]) for n in sys.modules["ray"].nodes() if n["Alive"]]
        capacity = Capacity.of(alive, autoscaler_config() if self.attached else None)
        if not capacity.largest:
            raise InputError("The Ray cluster has no CPUs for work, and no workers to add.")
        return capacity

    def tasks(
        self,
        title: str,
        store: Store,
        calls: Mapping[str, Callable[[], object]],
        *,
        gpu: bool = False,
        memory_bytes: Callable[[str], float] = lambda key: 0,
        frugal: bool = False,
    ) -> Steps[dict[str, BaseException]]:
        """Run each call, unless its key is stored, as a task; return the failures by key.

        `frugal` tasks take one CPU each, so that they fit beside other work.
        """
        waiting = deque(store.missing(calls))
        if not waiting:
            return {}
        capacity = self.capacity()
        n_gpus = int(gpu and capacity.gpus > 0)
        threads = 1 if frugal else capacity.threads(len(waiting), n_gpus)
        window = 2 * capacity.slots(threads, n_gpus)  # holds a call's arguments only when near
        import ray

        # A worker that has used a GPU holds its memory until it exits.
        task = ray.remote(max_calls=n_gpus, max_retries=RETRIES)(_call)
        pending: dict[Any, str] = {}
        failures = {}
        with progress(title.format(n=len(waiting)), len(waiting)) as advance:
            try:
                while waiting or pending:
                    while waiting and len(pending) < window:
                        key = waiting.popleft()
                        memory = min(memory_bytes(key), capacity.node_memory)
                        options = task.options(
                            num_cpus=threads, num_gpus=n_gpus, memory=int(memory)
                        )
                        pending[options.remote(store, key, calls[key], threads)] = key
                    for reference in completed(pending):
                        key = pending.pop(reference)
                        try:
                            ray.get(reference)
                        except ray.exceptions.RayError as error:
                            failures[key] = root_cause(error)
                        advance(1)
                    yield
            finally:
                for reference in pending:
                    ray.cancel(reference, force=True)
        raise_damage(failures.values())
        return failures

    def run(
        self, title: str, store: Store, calls: Mapping[str, Callable[[], object]]
    ) -> dict[str, str]:
        """Run tasks that may fail, and return the causes by key."""
        failures = finish(self.tasks(title, store, calls))
        return {key: describe_failure(error) for key, error in failures.items()}

    def require(self, title: str, store: Store, calls: Mapping[str, Callable[[], object]]) -> None:
        """Run tasks that the sweep cannot do without."""
        for error in finish(self.tasks(title, store, calls)).values():
            kind = InputError if isinstance(error, InputError) else LmfmriError
            raise kind(describe_failure(error))

    def _join(self) -> None:
        import ray

        try:
            ray.init(os.environ["RAY_ADDRESS"], log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"RAY_ADDRESS names no running cluster: {error}") from None
        self._exit.callback(ray.shutdown)

    def _start_embedded(self) -> None:
        """Try more than once, since Ray gives its processes little time to start."""
        self._exit.enter_context(mock.patch.dict(os.environ, _PATIENCE | os.environ | _ENVIRONMENT))
        for attempt in range(1, _STARTS + 1):
            try:
                with ExitStack() as stack:
                    self._try_to_start(stack)
                    self._exit.enter_context(stack.pop_all())
                return
            except Exception as error:  # Ray raises a plain Exception when it times out
                if attempt == _STARTS:
                    raise LmfmriError(
                        f"Ray did not start in {_STARTS} attempts ({describe_failure(error)}). The "
                        "machine may be too busy or short of memory. Nothing is lost: run the "
                        "command again."
                    ) from None
                note("Ray did not start, perhaps since the machine is busy. Trying again.")

    def _try_to_start(self, stack: ExitStack) -> None:
        import ray
        from ray._private import node, ray_constants

        # The variable that keeps Ray on loopback is read on import, which may have happened before.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        parent = None if len(tempfile.gettempdir()) <= _MAX_TEMP_PATH else "/tmp"
        temp = tempfile.mkdtemp(prefix="ray", dir=parent)
        mark = stack.enter_context(guarded(temp))
        stack.callback(ray.shutdown, wait_for_processes=True)
        # Even with the dashboard off, its API server would probe cloud metadata addresses.
        with mock.patch.object(node.Node, "start_api_server", autospec=True):
            os.environ.update(mark)
            try:
                ray.init(
                    address="local",
                    num_cpus=self._asked[0] or allowed_cpus(),
                    num_gpus=self._asked[1],
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _temp_dir=temp,
                )
            finally:  # the caller's own processes must not inherit the mark
                for name in mark:
                    del os.environ[name]


def _call(store: Store, key: str, call: Callable[[], object], threads: int) -> None:
    use_threads(threads)
    store.require_reachable()
    if not store.has(key):  # an earlier attempt may have died just after storing it
        call()
