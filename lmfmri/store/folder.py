"""A folder of results, each written whole or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.errors import InputError
from lmfmri.store.keys import make_key

FORMAT_VERSION = 1
_MARKER = "format.json"
# A file that changed this recently could change again without a new time stamp.
_SETTLED_SECONDS = 2


class Store:
    """Entries are files or folders, named by key. `path` reads one and `publish` writes one."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        if not self.has(_MARKER):
            self.write_json(_MARKER, {"version": FORMAT_VERSION, "id": uuid.uuid4().hex})
        marker = self.read_json(_MARKER)
        if marker["version"] > FORMAT_VERSION:
            raise InputError(
                f"{root} has store format {marker['version']}, and this lmfmri reads up to "
                f"{FORMAT_VERSION}. Upgrade lmfmri."
            )
        self.id: str = marker["id"]

    def has(self, key: str) -> bool:
        return self.path(key).exists()

    def path(self, key: str) -> Path:
        """Where an entry can be read."""
        return self.root / key

    def keys(self, prefix: str) -> list[str]:
        return sorted(f"{prefix}/{entry.name}" for entry in self.path(prefix).glob("*"))

    def remove(self, key: str) -> None:
        with self._scratch() as scratch:
            self.path(key).rename(scratch / "entry")

    @contextmanager
    def publish(self, key: str) -> Iterator[Path]:
        """Yield a free path. The file or folder made there becomes the entry if all goes well."""
        with self._scratch() as scratch:
            draft, target = scratch / "entry", self.path(key)
            yield draft
            for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
                with file.open("rb") as handle:
                    os.fsync(handle.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.is_dir():  # else another process has published the same result
                draft.replace(target)

    def write_json(self, key: str, value: Any) -> None:
        with self.publish(key) as draft:
            draft.write_text(json.dumps(value, indent=1), encoding="utf-8")

    def read_json(self, key: str) -> Any:
        return json.loads(self.path(key).read_bytes())

    def write_arrays(self, key: str, arrays: Mapping[str, Any]) -> None:
        with self.publish(key) as draft, draft.open("wb") as handle:
            np.savez(handle, allow_pickle=False, **arrays)

    def read_arrays(self, key: str, *names: str) -> dict[str, NDArray[Any]]:
        """Read the named arrays of an entry, or all of them."""
        with np.load(self.path(key)) as arrays:
            return {name: arrays[name] for name in names or arrays}

    def fingerprint(self, files: Sequence[Path]) -> str:
        """Hash the content of input files, reading them again only if one has been touched."""
        stats = [file.stat() for file in files]
        seen = [[stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns] for stat in stats]
        key = make_key("files", paths=[str(file.resolve()) for file in files], stats=seen)
        if self.has(key):
            return str(self.read_json(key))
        settled = all(time.time() - stat.st_ctime > _SETTLED_SECONDS for stat in stats)
        digest = hashlib.sha256()
        for file in files:
            with file.open("rb") as handle:
                digest.update(hashlib.file_digest(handle, "sha256").digest())
        if settled and sum(stat.st_size for stat in stats) > 2**20:
            self.write_json(key, digest.hexdigest())
        return digest.hexdigest()

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        self.path("drafts").mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=self.path("drafts")))
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch)
