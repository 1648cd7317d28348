"""What a sweep set out to do, kept in its store so that `lmfmri status` can say how far it is."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from lmfmri.errors import DamagedEntryError, InputError
from lmfmri.store import Store
from lmfmri.store.lease import holder
from lmfmri.store.places import split_output
from lmfmri.terminal import print_table

_LEDGER = "sweep.json"
_SAVE_SECONDS = 2.0
_STATES = ("failed", "running", "missing", "done")
_MAX_ROWS = 200


class Ledger:
    """An item is done when all its keys are stored; None means that they are not known yet."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._saved = store, name, 0.0
        self._items: dict[str, list[str] | None] = {}
        self.running: dict[str, str] = {}  # what each is doing
        self.failures: dict[str, str] = {}
        self.error: str | None = None
        self.unfinished_since: float | None = unfinished_since(store) or time.time()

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
        if now or time.monotonic() - self._saved > _SAVE_SECONDS:
            record = {
                "name": self._name,
                "items": self._items,
                "running": self.running,
                "failures": self.failures,
                "error": self.error,
                "unfinished_since": self.unfinished_since,
            }
            self._store.write_json(_LEDGER, record)
            self._saved = time.monotonic()


def unfinished_since(store: Store) -> float | None:
    """Return when the attempts began that have not yet reached a sweep's end, if there are any."""
    since: float | None = None
    with suppress(DamagedEntryError):
        since = store.read_json(_LEDGER).get("unfinished_since")
    return since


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
    lines += [f"The first {_MAX_ROWS} are listed."] * (len(rows) > _MAX_ROWS)
    lines += [f"It stopped with: {record['error']}"] * bool(record["error"])
    lines += ["Run the sweep again to go on."] * (not process and counts["missing"] > 0)
    title = f"Sweep {record['name']} is " + (f"running as {process}" if process else "not running")
    print_table(title, ["part", "state", ""], rows[:_MAX_ROWS], "\n".join(lines), text=True)
    return {name: state for name, (state, _) in found.items()}
