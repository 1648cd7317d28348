"""What a sweep set out to do, kept in its store so that `lmfmri status` can say how far it is."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lmfmri.errors import DamagedEntryError, InputError
from lmfmri.events import Ended, Failed, SweepEvent, Trained
from lmfmri.store import Store
from lmfmri.store.lease import holder
from lmfmri.store.places import split_output
from lmfmri.terminal import print_table

_LEDGER = "sweep.json"
_SAVE_SECONDS = 2.0
_STATES = ("failed", "running", "missing", "done")
_MAX_ROWS = 200


class Ledger:
    """A sweep's parts and their state. `folder` is where its views are written.

    A part is done when all its keys are stored; None means that they are not known yet.
    """

    def __init__(self, store: Store, name: str, folder: Path) -> None:
        self._store, self._name, self._folder = store, name, folder
        folder.mkdir(parents=True, exist_ok=True)
        self._saved, self._saving = 0.0, threading.Lock()
        self._items: dict[str, list[str] | None] = {}
        self.running: dict[str, str] = {}  # what each is doing
        self.failures: dict[str, str] = {}
        self.error: str | None = None
        self.unfinished_since: float | None = unfinished_since(store) or time.time()

    def on_event(self, event: SweepEvent) -> None:
        match event:
            case Trained(model, step, n_steps):
                self.running[model] = f"training, step {step:,} of {n_steps:,}"
            case Ended(model):
                self.running.pop(model, None)
            case Failed(part, cause):
                self.failures[part] = cause
            case _:
                return
        with suppress(OSError):  # the sweep meets the same fault, and reports it
            self.save(now=not isinstance(event, Trained))

    def expect(self, items: Mapping[str, list[str] | None]) -> None:
        self._items |= items
        self.save()

    def drop(self, name: str) -> None:
        self._items.pop(name, None)

    @contextmanager
    def working(self, names: Iterable[str], doing: str = "") -> Iterator[None]:
        added = dict.fromkeys(set(names) - set(self.running), doing)
        self.running |= added
        self.save()
        try:
            yield
        finally:
            for name in added:
                self.running.pop(name, None)

    def save(self, *, now: bool = True) -> None:
        if not now and time.monotonic() - self._saved < _SAVE_SECONDS:
            return
        with self._saving:
            record = {
                "name": self._name,
                "folder": str(self._folder.resolve()),
                "items": dict(self._items),
                "running": dict(self.running),
                "failures": dict(self.failures),
                "error": self.error,
                "unfinished_since": self.unfinished_since,
            }
            self._store.write_json(_LEDGER, record)
            self._saved = time.monotonic()


def last_sweep(store: Store) -> dict[str, Any]:
    """Return the ledger of the sweep that is running or ran last, or nothing."""
    with suppress(DamagedEntryError):
        return dict(store.read_json(_LEDGER))
    return {}


def unfinished_since(store: Store) -> float | None:
    """Return when the attempts began that have not yet reached a sweep's end, if there are any."""
    return last_sweep(store).get("unfinished_since")


def show_status(out: str | Path) -> dict[str, str]:
    store = Store(split_output(out)[1], create=False)
    if not store.has(_LEDGER):
        raise InputError(f"No sweep has been run in {out}.")
    record, process = store.read_json(_LEDGER), holder(store)
    absent = set(store.missing(key for keys in record["items"].values() for key in keys or ()))
    found = {name: ("failed", cause) for name, cause in record["failures"].items()}
    for name, keys in record["items"].items():
        if keys is not None and absent.isdisjoint(keys):
            found.setdefault(name, ("done", ""))
        elif process and name in record["running"]:
            found.setdefault(name, ("running", record["running"][name]))
        else:
            found.setdefault(name, ("missing", ""))

    counts = Counter(state for state, _ in found.values())
    rows = sorted(
        ([name, *pair] for name, pair in found.items()), key=lambda r: _STATES.index(r[1])
    )
    lines = [", ".join(f"{counts[state]:,} {state}" for state in reversed(_STATES)) + "."]
    if len(rows) > _MAX_ROWS:
        lines.append(f"The first {_MAX_ROWS} are listed.")
    if record["error"]:
        lines.append(f"It stopped with: {record['error']}")
    if counts["missing"] and not process:
        lines.append("Run the sweep again to go on.")
    title = f"Sweep {record['name']} is " + (f"running as {process}" if process else "not running")
    print_table(title, ["part", "state", ""], rows[:_MAX_ROWS], "\n".join(lines), text=True)
    return {name: state for name, (state, _) in found.items()}
