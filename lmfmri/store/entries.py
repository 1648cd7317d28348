"""Entries that are written whole or not at all, and checked whenever they are read.

An entry is one file, which ends in its own checksum. For a folder, that file lists the folder's
files with theirs, and is written after them.
"""

import copy
import errno
import hashlib
import io
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from lmfmri.arrays import AnyArray
from lmfmri.errors import DamagedEntryError, LmfmriError
from lmfmri.store.keys import make_key
from lmfmri.store.marker import MARKERS, read_marker
from lmfmri.store.places import Bucket, open_place

DRAFTS = "drafts"
_SUM_LENGTH = 32
# A file that changed this recently could change again without a new time stamp.
_SETTLED_SECONDS = 2
_LIST_FROM = 20  # keys of one kind, beyond which one listing is quicker than asking for each

_checked: set[tuple[Path, str, tuple[int, ...]]] = set()  # files that this process has verified


class Store:
    """All that has been computed, as checked entries under their keys.

    `address` is a folder or s3://BUCKET/PREFIX. A damaged entry is removed when it is read.
    """

    def __init__(self, address: str | Path, *, create: bool = True) -> None:
        self.place = open_place(address)
        marker, lacking = read_marker(self.place, create=create)
        self.id: str = marker["id"]
        if not create:
            return
        for name in lacking:
            with self.draft() as scratch:
                (scratch / name).write_text(json.dumps(marker))
                self.place.put(scratch / name, name)

    @property
    def remote(self) -> bool:
        return isinstance(self.place, Bucket)

    def require_reachable(self) -> None:
        """Refuse to work on a node that has no such folder, where results would be lost."""
        if not self.remote and not self.has(MARKERS[0]):
            raise LmfmriError(
                f"A node cannot see {self.place.address}. On a cluster, write to s3:// or to a "
                "file system that all nodes share."
            )

    def has(self, key: str) -> bool:
        return self.place.exists(key)

    def keys(self, prefix: str) -> list[str]:
        return sorted(f"{prefix}/{name}" for name in self.place.files(prefix))

    def missing(self, keys: Iterable[str]) -> list[str]:
        """Return the distinct keys that have no entry, in order."""
        wanted, present, groups = list(dict.fromkeys(keys)), set[str](), dict[str, list[str]]()
        for key in wanted:
            groups.setdefault(key.rpartition("/")[0], []).append(key)
        for prefix, group in groups.items():
            listed = len(group) > _LIST_FROM
            present.update(self.keys(prefix) if listed else filter(self.has, group))
        return [key for key in wanted if key not in present]

    def remove(self, key: str) -> None:
        self.place.delete(key)

    def write_json(self, key: str, value: Any) -> None:
        with self._write(key) as handle:
            handle.write(json.dumps(value).encode() + b"\n")

    def read_json(self, key: str) -> Any:
        return json.loads(self._read(key)[:-_SUM_LENGTH])

    def write_arrays(self, key: str, arrays: Mapping[str, Any]) -> None:
        with self._write(key) as handle:
            np.savez(handle, allow_pickle=False, **arrays)

    def read_arrays(self, key: str, *names: str) -> dict[str, AnyArray]:
        """Read the named arrays of an entry, or all of them."""
        with np.load(io.BytesIO(self._read(key))) as arrays:
            return {name: arrays[name] for name in names or arrays}

    @contextmanager
    def publish(self, key: str) -> Iterator[Path]:
        """Yield an empty folder, which becomes the entry if all goes well."""
        with self.draft() as draft:
            yield draft
            self.publish_draft(key, draft)

    def publish_draft(self, key: str, draft: Path) -> None:
        """Make an entry of a folder from `draft`, for a key that was not known beforehand."""
        paths = {p.relative_to(draft).as_posix(): p for p in draft.rglob("*") if p.is_file()}
        files = {name: [p.stat().st_size, checksum(p)] for name, p in sorted(paths.items())}
        # Named by content, so that two writers of one key never mix their files.
        folder = f"{key}-{xxhash.xxh3_128_hexdigest(json.dumps(files).encode())[:8]}"
        self.place.map(lambda name: self.place.put(paths[name], f"{folder}/{name}"), files)
        self.write_json(key, {"folder": folder, "files": files})

    def checksums(self, key: str) -> dict[str, str]:
        """Return those of a published folder's files, by name."""
        return {name: digest for name, (_, digest) in self.read_json(key)["files"].items()}

    def path(self, key: str, name: str = "") -> Path:
        """Return a published folder, or one file of it, on this node's disk. It is read-only."""
        listing = self.read_json(key)
        places = [Path(listing["folder"], file) for file in ["", *listing["files"]]]
        if not listing["folder"].startswith(key) or any(p.root or ".." in p.parts for p in places):
            raise self._discard(key)  # another person's store must not lead outside itself

        def verify(file: str) -> None:
            place, wanted = f"{listing['folder']}/{file}", listing["files"][file][1]
            if not self._is_intact(place, wanted) and not (
                self.place.forget(place) and self._is_intact(place, wanted)
            ):
                raise self._discard(key)

        self.place.map(verify, [name] if name else listing["files"])
        return Path(self.place.local, listing["folder"], name)

    def address(self, key: str) -> str:
        """Where a published folder is kept."""
        return f"{self.place.address}/{self.read_json(key)['folder']}"

    def size(self, key: str) -> int:
        return sum(size for size, _ in self.read_json(key)["files"].values())

    @contextmanager
    def borrow(self, key: str) -> Iterator[Path]:
        """Yield a published folder that this node will not need again.

        From a bucket it is a copy of the caller's own, which no other task can delete.
        """
        if not self.remote:
            yield self.path(key)
            return
        with self.draft() as scratch:
            own = copy.copy(self)
            own.place = Bucket(self.place.address, own_cache=scratch)
            yield own.path(key)

    def fingerprint(self, files: Sequence[Path]) -> str:
        """Hash the content of input files, reading them again only if one has been touched."""
        stats = [file.stat() for file in files]
        seen = [_identity(stat) for stat in stats]
        key = make_key("files", paths=[str(file.resolve()) for file in files], stats=seen)
        large = sum(stat.st_size for stat in stats) > 2**20
        if large and self.has(key):
            return str(self.read_json(key))
        settled = all(time.time() - stat.st_ctime > _SETTLED_SECONDS for stat in stats)
        digest = hashlib.sha256()
        for file in files:
            with file.open("rb") as handle:
                digest.update(hashlib.file_digest(handle, "sha256").digest())
        if settled and large:
            self.write_json(key, digest.hexdigest())
        return digest.hexdigest()

    def _read(self, key: str) -> bytes:
        with suppress(FileNotFoundError):
            data = self.place.read(key)
            found = xxhash.xxh3_128_hexdigest(memoryview(data)[:-_SUM_LENGTH])
            if found.encode() == data[-_SUM_LENGTH:]:
                return data
        raise self._discard(key)

    @contextmanager
    def _write(self, key: str) -> Iterator[io.BufferedWriter]:
        with self.draft() as scratch:
            with (draft := scratch / "entry").open("wb") as handle:
                yield handle
                handle.flush()
                handle.write(checksum(draft).encode())
            self.place.put(draft, key)

    def _is_intact(self, name: str, wanted: str) -> bool:
        with suppress(FileNotFoundError):
            path = self.place.fetch(name)
            state = (path, wanted, _identity(path.stat()))
            if state in _checked or checksum(path) == wanted:
                _checked.add(state)
                return True
        return False

    def _discard(self, key: str) -> DamagedEntryError:
        self.remove(key)
        return DamagedEntryError(key)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield an empty folder beside the entries, which is deleted afterwards."""
        (drafts := self.place.local / DRAFTS).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=drafts, ignore_cleanup_errors=True) as scratch:
            try:
                yield Path(scratch)
            except Exception:  # NumPy and others report a full disk in words of their own
                if shutil.disk_usage(scratch).free < 2**20:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(drafts)) from None
                raise


def _identity(stat: Any) -> tuple[int, ...]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def checksum(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, xxhash.xxh3_128).hexdigest()
