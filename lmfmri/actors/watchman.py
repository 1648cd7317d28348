"""Noticing that an autoscaler gets no workers, and saying why."""

import threading
import time

from lmfmri.errors import LmfmriError
from lmfmri.terminal import note

_CHECK_SECONDS = 30.0
# How long the whole cluster may stand idle: if launches fail, and if no cause is known.
_REFUSED_SECONDS, _SILENT_SECONDS = 10 * 60.0, 30 * 60.0
_REMEDY = "Check the region's quota and spot capacity, or another InstanceType"


class Watchman:
    """Asked while work waits, it names each new failure of a launch, and at last gives up."""

    def __init__(self) -> None:
        self._checked = self._busy = time.monotonic()
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def check(self) -> None:
        import ray

        with self._lock:
            now = time.monotonic()
            if (since := now - self._checked) < _CHECK_SECONDS:
                return
            self._checked = now
        # After a long gap, the driver has been doing work of its own.
        in_use = ray.available_resources().get("CPU", 0) < ray.cluster_resources().get("CPU", 0)
        if in_use or since > 4 * _CHECK_SECONDS:
            self._busy = now
        failures = launch_failures()
        for kind in failures.keys() - self._said:
            note(f"A {kind} worker could not be started: {failures[kind]} {_REMEDY}.")
        self._said |= failures.keys()
        if now - self._busy > (_REFUSED_SECONDS if failures else _SILENT_SECONDS):
            cause = " ".join(failures.values()) or "`ray monitor cluster.yaml` shows their set-up."
            raise LmfmriError(
                f"No worker has come in {(now - self._busy) / 60:.0f} minutes. {cause} {_REMEDY}. "
                "Nothing is lost: run the sweep again."
            )


def launch_failures() -> dict[str, str]:
    """Return the latest cause, by kind of node, of the launches that the autoscaler was refused."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    try:
        failed = get_cluster_status(ray.get_runtime_context().gcs_address).failed_launches
    except Exception:  # an autoscaler that does not answer has no cause to give
        return {}
    return {
        each.ray_node_type_name: " ".join(str(each.details).split()).rstrip(".") + "."
        for each in sorted(failed, key=lambda each: each.request_ts_s or 0)
    }
