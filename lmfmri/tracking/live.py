"""Keeping MLflow up to date while a sweep runs, on a thread that the sweep never waits for."""

import threading
import time
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lmfmri.errors import TrackingError
from lmfmri.events import Failed, Scored, Started, SweepEvent, Trained
from lmfmri.report.folder import Report
from lmfmri.store import Store
from lmfmri.terminal import note
from lmfmri.tracking.database import Target
from lmfmri.tracking.experiment import Experiment
from lmfmri.tracking.runs import RunRecord
from lmfmri.tracking.sync import sync

_PAUSE_SECONDS, _RETRY_SECONDS = 1.0, 15.0
# At its end a sweep gives a server this long, and more for each answer and each byte to upload.
_PATIENCE_SECONDS, _SECONDS_PER_ANSWER, _SECONDS_PER_BYTE = 8.0, 0.25, 2e-7


@dataclass
class _Run:
    """What is known so far of one run, and its id once MLflow has it."""

    record: RunRecord
    failure: str | None = None
    id: str | None = None


class Tracker:
    """A listener that logs a sweep's events. Use it as a context, and `finish` it with the results.

    It keeps each run's whole state, so whatever a server has missed is sent when it is back.
    """

    def __init__(self, out: Path, store: Store, name: str) -> None:
        self._target, self._name = Target(out, store.id), name
        self._runs: dict[str, dict[str, _Run]] = {}  # by model, and by the name of its result
        self._changed: dict[tuple[str, str], None] = {}  # in the order of their changes
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._experiment: Experiment | None = None
        self._reports: list[Report] | None = None
        self._error: Exception | None = None
        self._last_status = "KILLED"  # of the runs that are left running
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._closing.is_set():
            self._close()

    def expect(self, model: str, records: list[RunRecord]) -> None:
        """Take note of a model's runs, which appear in MLflow with its first event."""
        self._runs[model] = {record.name: _Run(record) for record in records}

    def on_event(self, event: SweepEvent) -> None:
        if not isinstance(event, Started | Trained | Scored | Failed):
            return
        model = event.part if isinstance(event, Failed) else event.model
        with self._lock:
            for name, run in self._runs.get(model, {}).items():
                match event:
                    case Trained(curves=curves):
                        run.record.series |= curves
                    case Scored(row=row, step=step, figures=figures) if row == name:
                        for metric, value in figures.items():
                            run.record.series.setdefault(metric, []).append((step, value))
                    case Failed(cause=cause):
                        run.failure = cause
                self._changed[model, name] = None

    def finish(self, reports: list[Report]) -> None:
        """Log the finished results. A slow or absent server is left for `lmfmri report`."""
        self._reports, self._last_status, out = reports, "FINISHED", self._target.out
        files = (out / each.results.folder / name for each in reports for name in each.files)
        if not self._close(_SECONDS_PER_BYTE * sum(file.stat().st_size for file in files)):
            note(f"The MLflow server is too slow to wait for. `lmfmri report {out}` updates it.")
        elif isinstance(self._error, TrackingError) and self._target.server:
            note(str(self._error))
        elif self._error:
            raise self._error

    def _close(self, extra_seconds: float = 0) -> bool:
        """Let the thread do what is left, and return whether it has."""
        self._closing.set()
        began, before = time.monotonic(), self._target.n_answers
        while self._thread.is_alive():
            self._thread.join(0.05)
            answers = self._target.n_answers - before
            # Only a server that has begun to answer briskly gets time for the uploads.
            allowed = (
                _PATIENCE_SECONDS + _SECONDS_PER_ANSWER * answers + min(extra_seconds, answers)
            )
            if self._target.server and time.monotonic() - began > allowed:
                return False
        return True

    def _work(self) -> None:
        pause = _PAUSE_SECONDS
        while not self._closing.wait(pause):
            pause = _PAUSE_SECONDS if self._send_changes() else _RETRY_SECONDS
        self._send_changes()
        try:
            if self._reports is not None:
                sync(self._target, self._reports)
            if self._experiment:
                with self._target.writing():
                    self._experiment.end_running(self._last_status)
        except Exception as error:  # `finish` raises it in the sweep's own thread
            self._error = error

    def _send_changes(self) -> bool:
        """Return whether MLflow took them all."""
        while self._changed:
            with self._lock:
                del self._changed[key := next(iter(self._changed))]
                run = self._runs[key[0]][key[1]]
                record, failure = deepcopy(run.record), run.failure
            try:
                with self._target.writing() as client:
                    experiment = self._open(client)
                    run.id = run.id or experiment.find_or_create(record)
                    experiment.update(run.id, record, failure)
            except Exception:  # MLflow lets its database's and its server's errors through
                with self._lock:  # the user may have deleted the run
                    run.id, self._changed[key] = None, None
                return False
        return True

    def _open(self, client: Any) -> Experiment:
        if self._experiment is None:
            experiment = Experiment(
                client, self._name, self._target.store_id, self._target.location
            )
            experiment.end_running("KILLED")  # those of a sweep that was killed
            self._experiment = experiment
        return self._experiment
