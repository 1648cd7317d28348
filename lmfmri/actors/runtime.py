"""An embedded Ray that listens on loopback, contacts nothing, and starts only when needed."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Self, TypeVar
from unittest import mock

import joblib
from threadpoolctl import threadpool_limits

from lmfmri.errors import InputError, LmfmriError
from lmfmri.terminal import progress

Name = TypeVar("Name")

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps Linux on loopback too
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for large tensors, which saves most page faults
}
_MAX_TEMP_PATH = 25  # Ray adds some 80 bytes, and a socket's path may have 107


def allowed_cpus() -> int:
    """Count the CPUs that affinity, a container's quota and SLURM all allow."""
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(int(joblib.cpu_count()), int(slurm or sys.maxsize))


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


def describe_failure(error: BaseException) -> str:
    """Give the cause of a remote failure in one line."""
    cause = error
    while getattr(cause, "cause", None):
        cause = cause.cause  # type: ignore[attr-defined]
    text = " ".join(str(cause).split())
    return text if isinstance(cause, LmfmriError) else f"{type(cause).__name__}: {text[:500]}"


class Runtime:
    """Use as a context. A Ray that the caller has started is used, and left running."""

    def __init__(self, cpus: int | None = None, gpus: int | None = None) -> None:
        self._asked = (cpus, gpus)
        self._exit = ExitStack()
        self._resources: dict[str, float] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.close()

    @property
    def cpus(self) -> int:
        self.start()
        return int(self._resources["CPU"])

    @property
    def gpus(self) -> int:
        self.start()
        return int(self._resources.get("GPU", 0))

    @property
    def memory_bytes(self) -> int:
        self.start()
        return int(self._resources["memory"])

    def start(self) -> None:
        if self._resources:
            return
        if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
            self._start_embedded()
        self._resources = sys.modules["ray"].cluster_resources()

    def run(
        self,
        title: str,
        calls: Mapping[Name, Callable[[], object]],
        *,
        gpu: bool = False,
        memory_bytes: Mapping[Name, int] | None = None,
    ) -> dict[Name, str]:
        """Run each call as a task, sharing out spare CPUs, and return the failures by name."""
        if not calls:
            return {}
        n_gpus = int(gpu and self.gpus > 0)
        threads = max(1, self.cpus // (min(len(calls), self.gpus) if n_gpus else len(calls)))
        import ray

        # A worker that has used a GPU holds its memory until it exits.
        task = ray.remote(max_calls=n_gpus)(_call)
        pending = {
            task.options(
                num_cpus=threads,
                num_gpus=n_gpus,
                memory=min((memory_bytes or {}).get(name, 0), self.memory_bytes),
            ).remote(call, threads): name
            for name, call in calls.items()
        }
        failures = {}
        with progress(title, len(pending)) as advance:
            while pending:
                (reference,), _ = ray.wait(list(pending))
                name = pending.pop(reference)
                try:
                    ray.get(reference)
                except ray.exceptions.RayError as error:
                    failures[name] = describe_failure(error)
                advance(1)
        return failures

    def require(
        self, title: str, calls: Mapping[str, Callable[[], object]], memory_bytes: int = 0
    ) -> None:
        """Run tasks that the sweep cannot do without."""
        for cause in self.run(
            title, calls, memory_bytes=dict.fromkeys(calls, memory_bytes)
        ).values():
            raise InputError(cause)

    def _start_embedded(self) -> None:
        self._exit.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT))
        import ray
        from ray._private import node, ray_constants

        # The variable above is read on import, which the caller may have done before.
        self._exit.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        parent = None if len(tempfile.gettempdir()) <= _MAX_TEMP_PATH else "/tmp"
        folder = tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True)
        temp = self._exit.enter_context(folder)
        self._exit.callback(partial(ray.shutdown, wait_for_processes=True))
        # Even with the dashboard off, its API server would probe cloud metadata addresses.
        with mock.patch.object(node.Node, "start_api_server", autospec=True):
            ray.init(
                address="local",
                num_cpus=self._asked[0] or allowed_cpus(),
                num_gpus=self._asked[1],
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=temp,
            )


def _call(call: Callable[[], object], threads: int) -> None:
    use_threads(threads)
    call()
