"""Noticing that an autoscaler gets no workers, and saying why."""

import os
import re
import threading
import time
from pathlib import Path

from lmfmri.errors import LmfmriError
from lmfmri.terminal import note

_CHECK_SECONDS = 30.0
# How long the whole cluster may stand idle: if launches fail, and if no cause is known.
_REFUSED_SECONDS, _SILENT_SECONDS = 10 * 60.0, 30 * 60.0
_REMEDY = "Check the region's quota and spot capacity, or try another InstanceType."
# The autoscaler's status says that a launch failed, but only its log says why.
_LOG = "ray/session_latest/logs/monitor.log"
_FAILURE = re.compile(r"Failed to launch \d+ nodes of type (\S+): (.*?)\.?$", re.MULTILINE)


class Watchman:
    """Asked while work waits, it names each new failure of a launch, and at last gives up."""

    def __init__(self) -> None:
        self._checked = self._busy = time.monotonic()
        self._log = Path(os.environ.get("RAY_TMPDIR", "/tmp"), _LOG)
        self._n_read = self._log_size()
        self._causes: dict[str, str] = {}  # by kind of node, since the cluster was last in use
        self._said: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def check(self) -> None:
        with self._lock:
            if time.monotonic() - self._checked >= _CHECK_SECONDS:
                self._check(time.monotonic())

    def _check(self, now: float) -> None:
        import ray

        in_use = ray.available_resources().get("CPU", 0) < ray.cluster_resources().get("CPU", 0)
        # After a long gap, the driver has been doing work of its own.
        if in_use or now - self._checked > 4 * _CHECK_SECONDS:
            self._busy, self._causes = now, {}
        self._checked = now
        for kind, cause in _FAILURE.findall(self._news()):
            self._causes[kind] = cause
            if (known := (kind, cause.partition(":")[0])) not in self._said:
                self._said.add(known)
                note(f"A {kind} worker could not be started: {cause}. {_REMEDY}")
        if now - self._busy > (_REFUSED_SECONDS if self._causes else _SILENT_SECONDS):
            why = f"{'. '.join(sorted(set(self._causes.values())))}. {_REMEDY}"
            raise LmfmriError(
                f"No worker has come in {(now - self._busy) / 60:.0f} min. "
                + (why if self._causes else "`ray monitor cluster.yaml` shows their set-up.")
                + " Nothing is lost: run the sweep again."
            )

    def _log_size(self) -> int:
        return self._log.stat().st_size if self._log.is_file() else 0

    def _news(self) -> str:
        """Return what the log has gained. It starts anew when it has grown large."""
        start, self._n_read = self._n_read, self._log_size()
        if not self._n_read:
            return ""
        with self._log.open(errors="replace") as log:
            log.seek(start if start <= self._n_read else 0)
            return log.read()
