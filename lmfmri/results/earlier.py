"""A folder's earlier results: those that a later run could not show beside its own.

A new run takes over all that it can be compared with. If the folder's latest results hold anything
else, such as another study's scores, they are stored whole under a number and get their own report.
"""

from typing import Any

from lmfmri.outputs import EARLIER
from lmfmri.results.erp import Comparison
from lmfmri.results.scoreboard import Scoreboard
from lmfmri.store import Store
from lmfmri.terminal import note


def load_earlier(store: Store) -> dict[int, Scoreboard | Comparison]:
    """Return them by number, oldest first."""
    found: dict[int, Scoreboard | Comparison] = {}
    for number in sorted(int(name) for name in store.place.files(EARLIER) if name.isdecimal()):
        record = store.read_json(earlier_key(number))
        found[number] = (Comparison if "fits" in record else Scoreboard).from_json(record)
    return found


def earlier_key(number: int) -> str:
    """The key of the stored record, which is also the folder of its report."""
    return f"{EARLIER}/{number}"


def with_stored[R: (Scoreboard, Comparison)](store: Store, new: R) -> R:
    """Add to new results the folder's others that they can be compared with, latest first."""
    for older in [type(new).load_latest(store), *reversed(load_earlier(store).values())]:
        if isinstance(older, type(new)):
            new = new.adding(older.intact(store))
    return new


def save_latest[R: (Scoreboard, Comparison)](store: Store, new: R) -> None:
    """Make these the folder's latest results, having kept any that they do not hold."""
    latest = type(new).load_latest(store)
    earlier: dict[int, Any] = load_earlier(store)
    if latest and not any(_covers(each, latest) for each in [new, *earlier.values()]):
        key = earlier_key(max(earlier, default=0) + 1)
        store.write_json(key, latest.to_json())
        note(f"The folder held results of other data, settings or weights. They are now in {key}.")
    new.save_as_latest(store, latest)
    for number, each in earlier.items():
        if _covers(new, each):
            store.remove(earlier_key(number))


def _covers(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one.covers(other))
