"""The user's files, made reachable from nodes that do not have the driver's disk."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lmfmri.store.entries import Store
from lmfmri.store.keys import make_key


@dataclass(frozen=True)
class Inputs:
    """The user's files, as a worker can reach them.

    `places` has each file's, and each one's folder's, absolute path on the driver.
    """

    key: str | None
    places: dict[Path, Path]

    @contextmanager
    def open(self, store: Store) -> Iterator[Callable[[Path], Path]]:
        """Yield a function from a path on the driver to that on this node."""
        if self.key is None:
            yield self.places.__getitem__
            return
        with store.borrow(self.key) as folder:
            yield lambda path: _under(folder, self.places[path])


def stage(store: Store, files: Sequence[Path]) -> Inputs:
    """Copy the files into a bucket, keeping their names. A shared disk needs no copy."""
    places = {file.parent: file.parent.resolve() for file in files}
    places |= {file: places[file.parent] / file.name for file in files}
    if not (store.remote and files):
        return Inputs(None, places)
    names = [str(places[file]) for file in files]
    key = make_key("input", files=store.fingerprint(files), names=names)
    if not store.has(key):
        with store.publish(key) as draft:
            for place in {places[file] for file in files}:
                _under(draft, place).parent.mkdir(parents=True, exist_ok=True)
                _under(draft, place).symlink_to(place)
    return Inputs(key, places)


def _under(folder: Path, absolute: Path) -> Path:
    return folder.joinpath(*absolute.parts[1:])
