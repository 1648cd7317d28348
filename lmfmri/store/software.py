"""Which versions of which libraries computed a store's entries.

`software.json` has the versions of the last run. When a run finds that they have changed, it notes
the entries that exist as the work of the old ones. Every other entry is the work of the current.
"""

import platform
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from lmfmri.errors import DamagedEntryError
from lmfmri.store.entries import Store
from lmfmri.store.keys import key_of_file

type Versions = dict[str, list[str]]  # by library, oldest first

_RECORD = "software.json"
_LIBRARIES = ["lmfmri", "torch", "transformers", "tokenizers", "numpy", "scipy", "numba"]
_LIBRARIES += ["nilearn", "wordfreq", "pymc", "nutpie", "arviz", "textblob", "ray", "mne"]
_KINDS = ("subject/", "checkpoint/", "design/", "loss/", "surprisal/", "summary/", "erp/")
_FOLDER_KINDS = ("shard/", "null/")  # their keys are folders of entries


class Software:
    """Make one while holding the store, before anything is computed."""

    def __init__(self, store: Store) -> None:
        self._current = {name: version(name) for name in _LIBRARIES}
        self._current["Python"] = platform.python_version()
        stored = store.read_json(_RECORD) if store.has(_RECORD) else None
        record = stored or {"current": _versions_of_release_0_1(store), "earlier": []}
        self._earlier = [(each["versions"], set(each["keys"])) for each in record["earlier"]]
        if record["current"] != self._current:
            present = {key_of_file(file.name) or "" for file in store.place.walk()}
            made = {key for key in present if key.startswith(_KINDS + _FOLDER_KINDS)}
            made = made.difference(*(keys for _, keys in self._earlier))
            self._earlier.append((record["current"], made))
        for _, keys in self._earlier:  # what is gone will be computed by the current versions
            keys.difference_update(store.missing(key for key in keys if key.startswith(_KINDS)))
        self._store = store
        if self._as_json() != stored:
            store.write_json(_RECORD, self._as_json())

    def forget(self, removed: Collection[str]) -> None:
        for _, keys in self._earlier:
            keys.difference_update(removed)
        self._store.write_json(_RECORD, self._as_json())

    def used(self, libraries: Iterable[str], keys: Iterable[str]) -> Versions:
        """Return the versions of lmfmri, Python and these libraries that computed these entries."""
        left = {key for key in keys if key.startswith(_KINDS + _FOLDER_KINDS)}
        installs = [versions for versions, made in self._earlier if left & made]
        if left.difference(*(made for _, made in self._earlier)):
            installs.append(self._current)
        names = ["lmfmri", "Python", *libraries]
        return join_versions({n: [each[n]] for n in names if n in each} for each in installs)

    def _as_json(self) -> dict[str, Any]:
        earlier = [{"versions": v, "keys": sorted(keys)} for v, keys in self._earlier if keys]
        return {"current": self._current, "earlier": earlier}


def join_versions(parts: Iterable[Versions]) -> Versions:
    joined: Versions = {}
    for part in parts:
        for name, numbers in part.items():
            joined[name] = list(dict.fromkeys(joined.get(name, []) + numbers))
    return joined


def _versions_of_release_0_1(store: Store) -> dict[str, str]:
    """That release noted only the versions of its last sweeps, in their records."""
    versions = {"lmfmri": "0.1.0"}
    for record in ("comparison.json", "latest.json"):
        with suppress(DamagedEntryError):
            versions |= store.read_json(record)["facts"].get("versions", {})
    return versions
