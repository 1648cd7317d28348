"""Starting a Ray of our own, which listens on loopback and probes no other address."""

import logging
import os
import tempfile
from contextlib import ExitStack

from lmfmri.actors import overrides
from lmfmri.actors.capacity import allowed_cpus
from lmfmri.errors import LmfmriError, describe_failure
from lmfmri.guard import guarded
from lmfmri.terminal import note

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


def start_embedded(until: ExitStack, cpus: int | None, gpus: int | None) -> None:
    """Start Ray, which runs `until` that is closed. It may take several tries on a busy machine."""
    until.enter_context(overrides.environment(_PATIENCE | os.environ | _ENVIRONMENT))
    for attempt in range(1, _STARTS + 1):
        try:
            with ExitStack() as stack:
                _try_to_start(stack, cpus, gpus)
                until.enter_context(stack.pop_all())
            return
        except Exception as error:  # Ray raises a plain Exception when it times out
            if attempt == _STARTS:
                raise LmfmriError(
                    f"Ray did not start in {_STARTS} attempts ({describe_failure(error)}). The "
                    "machine may be too busy or short of memory. Nothing is lost: run the "
                    "command again."
                ) from None
            note("Ray did not start, perhaps since the machine is busy. Trying again.")


def _try_to_start(stack: ExitStack, cpus: int | None, gpus: int | None) -> None:
    import ray
    from ray._private import node, ray_constants

    # The variable that keeps Ray on loopback is read on import, which may have happened before.
    stack.enter_context(overrides.attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
    parent = None if len(tempfile.gettempdir()) <= _MAX_TEMP_PATH else "/tmp"
    temp = tempfile.mkdtemp(prefix="ray", dir=parent)
    mark = stack.enter_context(guarded(temp))
    stack.callback(ray.shutdown, wait_for_processes=True)
    # Even with the dashboard off, its API server would probe cloud metadata addresses.
    with overrides.attribute(node.Node, "start_api_server", lambda *args, **options: None):
        os.environ.update(mark)
        try:
            ray.init(
                address="local",
                num_cpus=cpus or allowed_cpus(),
                num_gpus=gpus,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=temp,
            )
        finally:  # the caller's own processes must not inherit the mark
            for name in mark:
                del os.environ[name]
