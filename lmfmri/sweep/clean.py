"""Finding the files of a store that no result uses, and freeing them."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from lmfmri.errors import InputError
from lmfmri.results.earlier import earlier_key, load_earlier
from lmfmri.results.erp import Comparison
from lmfmri.results.records import Description
from lmfmri.results.scoreboard import Scoreboard, result_key
from lmfmri.store import Store
from lmfmri.store.entries import DRAFTS
from lmfmri.store.keys import key_of_file
from lmfmri.store.lease import hold, require_free
from lmfmri.store.places import File, split_output
from lmfmri.store.software import Software
from lmfmri.sweep.status import unfinished_since
from lmfmri.sweep.views import write_views
from lmfmri.terminal import note, print_table

_TRAINED = "trained models and their corpora"
_DRAFTS = "files left half written"
# What each kind of entry is called here. Those that are not named are tiny, and always stay.
_KINDS = {
    "prepared BOLD and voxel sets": "subject gram shared reliability voxels sample sketch lags",
    "features and losses": "design loss surprisal window",
    "scores": "shard null summary result",
    "ERP fits": "erp",
    "copies of input files": "input",
    _TRAINED: "documents corpus tokenizer tokens pairs training checkpoint",
}
_TITLES = {kind: title for title, kinds in _KINDS.items() for kind in kinds.split()}


def clean(out: str | Path, confirm: Callable[[], bool], *, earlier: bool, trained: bool) -> int:
    """List what is unused, and free it if `confirm()` says so. Returns its size in bytes."""
    folder, address = split_output(out)
    store = Store(address, create=False)
    require_free(store)
    if trained and unfinished_since(store):
        raise InputError("The last sweep has not finished. Finish it before freeing its trainings.")
    unused = _unused(store, earlier=earlier)
    if not trained and (kept := unused.pop(_TRAINED, None)):
        note(f"Kept: {_size(kept)} of {_TRAINED} that no result lists. --trained frees them too.")
    forgotten = list(map(earlier_key, load_earlier(store)))
    if forgotten and not earlier:
        note(f"Kept: the results in {', '.join(forgotten)}. --earlier deletes them too.")
        forgotten = []
    files = sorted(file for each in unused.values() for file in each)
    if not (files or forgotten):
        note("There is nothing to free.")
        return 0
    rows = [[title, f"{len(each):,}", _size(each)] for title, each in unused.items()]
    caption = f"The results in {', '.join(forgotten)} would be deleted." if forgotten else ""
    print_table(f"No result in {out} uses these", ["what", "files", "size"], rows, caption)
    if not confirm():
        note("Nothing was deleted. --yes frees them.")
        return sum(file.size for file in files)

    with hold(store):  # a sweep may have run while the user was deciding
        still = {file for each in _unused(store, earlier=earlier).values() for file in each}
        for key in forgotten:
            store.remove(key)
        _delete(store, [file for file in files if file in still])
    if forgotten:
        write_views(folder, store)
    note(f"Freed {_size(files)}.")
    return sum(file.size for file in files)


def _unused(store: Store, *, earlier: bool) -> dict[str, list[File]]:
    """Return the unused files by what they are. With `earlier`, only the latest results count."""
    used, since = _used_keys(store, earlier=earlier), unfinished_since(store)
    unused = defaultdict(list)
    for file in store.place.walk():
        key = key_of_file(file.name) or ""
        if file.name.startswith(f"{DRAFTS}/"):
            unused[_DRAFTS].append(file)
        elif used is None or (since and file.written >= since):
            continue
        elif (title := _TITLES.get(key.partition("/")[0])) and not _is_used(file, key, used):
            unused[title].append(file)
    return dict(unused)


def _is_used(file: File, key: str, used: set[str]) -> bool:
    if key not in used or not key.startswith(("shard/", "null/")):
        return key in used
    # These hold one model's parts, each named after the subject or sample whose voxels it has.
    owner = file.name.removeprefix(f"{key}/").partition("-")[0]
    return f"subject/{owner}" in used or f"sample/{owner}" in used


def _used_keys(store: Store, *, earlier: bool) -> set[str] | None:
    """Return None if some result does not say what it uses."""
    records = [Scoreboard.load_latest(store), Comparison.load_latest(store)]
    used: set[str] = set()
    if not earlier:
        records += load_earlier(store).values()
        for key in store.keys("result"):  # among them, those that release 0.1 stopped listing
            used |= {key, *store.read_json(key)["summaries"].values()}
    for record in filter(None, records):
        if isinstance(record, Scoreboard):
            models: list[Description] = list(record.results)
            used |= {*record.analysis.uses, *(key for *_, key in record.analysis.partitions)}
            used |= {result_key(result.model) for result in record.results}
        else:
            models = record.described
            used |= {*record.uses, *record.keys}
        if not all(model.uses for model in models):
            note(
                f"Release 0.1 did not record what the results of {record.name!r} use, so all is "
                "kept. Running that sweep again records it."
            )
            return None
        used.update(*(model.uses for model in models))
    return used


def _delete(store: Store, files: list[File]) -> None:
    """Entries go before the folders that they list, so that none is left half there."""
    names = [file.name for file in files]
    entries = {name for name in names if name == key_of_file(name)}
    for batch in (entries, set(names) - entries):
        store.place.map(store.place.delete, batch)
        store.place.map(store.place.forget, batch)
    store.place.prune()
    Software(store).forget({key for name in names if (key := key_of_file(name))})


def _size(files: list[File]) -> str:
    size = sum(file.size for file in files)
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.2f} MB"
