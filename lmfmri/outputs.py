"""The files that lmfmri writes for the user, and the rule that keeps the user's own safe.

A file is replaced or deleted only if lmfmri wrote it and it is unchanged since. Any other file that
is in the way moves to `kept/`. The hidden folder `.lmfmri-files` remembers what was written.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import xxhash

from lmfmri.drafts import replacing
from lmfmri.terminal import note

EARLIER = "earlier"  # the folder of results that a later run could not show beside its own
_HIDDEN = ".lmfmri-files"
_MAX_NAMED = 5


class Outputs:
    """The files of one folder, in named groups that are each written at once, such as a report.

    Files are known by their path within the folder, so the folder can move.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._record = folder, folder / _HIDDEN / "written.json"
        self._groups: dict[str, Any] = {}
        self._kept: Path | None = None
        with suppress(FileNotFoundError, ValueError):  # without a record, no file is ours
            self._groups = json.loads(self._record.read_bytes())

    @property
    def groups(self) -> list[str]:
        return list(self._groups)

    def about(self, group: str) -> Any:
        """Return what was noted with a group, or None if any of its files is gone."""
        whole = all((self.folder / name).exists() for name in self._sums(group))
        return self._groups.get(group, {}).get("about") if whole else None

    def is_ours(self, group: str, name: str) -> bool:
        """Whether the file is just as lmfmri wrote it."""
        return _sum(self.folder / name) in self._sums(group).get(name, [])

    @contextmanager
    def writing(self, group: str, about: Any = None) -> Iterator[Path]:
        """Yield an empty folder. If all goes well, its files take the place of the group's.

        `about` is any JSON. It is saved at the end, so the caller can still fill it in.
        """
        draft = self.folder / _HIDDEN / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
            self._publish(group, draft, about)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def remove(self, group: str) -> None:
        """Delete the group's files, except those that were changed."""
        for name in self._sums(group):
            self._delete(group, name)
        self._groups.pop(group, None)
        self._save()

    def _publish(self, group: str, draft: Path, about: Any) -> None:
        files = sorted(file for file in draft.rglob("*") if file.is_file())
        new = {file.relative_to(draft).as_posix(): _sum(file) for file in files}
        old = self._sums(group)
        # Until all have moved, either version of a file is ours.
        either = {name: [*old.get(name, []), digest] for name, digest in new.items()}
        self._groups[group] = {"files": old | either}
        self._save()
        in_the_way = []
        for name, digest in new.items():
            path = self.folder / name
            if (found := _sum(path)) == digest:
                continue
            if os.path.lexists(path) and found not in either[name]:
                in_the_way.append(name)
                _move(path, self._kept_folder() / name)
            _move(draft / name, path)
        for name in old.keys() - new.keys():
            self._delete(group, name)
        self._groups[group] = {"files": {n: [digest] for n, digest in new.items()}, "about": about}
        self._save()
        if in_the_way:
            more = f" and {len(in_the_way) - _MAX_NAMED} more" if in_the_way[_MAX_NAMED:] else ""
            note(
                f"Moved to {self._kept}, since they are not known to be as lmfmri wrote them: "
                f"{', '.join(in_the_way[:_MAX_NAMED])}{more}."
            )

    def _delete(self, group: str, name: str) -> None:
        path = self.folder / name
        # Another person's record must not lead outside the folder.
        if path.resolve().is_relative_to(self.folder.resolve()) and self.is_ours(group, name):
            path.unlink()
            with suppress(OSError):  # it stops at the first folder that is not empty
                os.removedirs(path.parent)

    def _kept_folder(self) -> Path:
        self._kept = self._kept or first_free(self.folder / "kept", "{}")
        return self._kept

    def _sums(self, group: str) -> dict[str, list[str]]:
        return dict(self._groups.get(group, {}).get("files", {}))

    def _save(self) -> None:
        with replacing(self._record) as draft:
            draft.write_text(json.dumps(self._groups))


@contextmanager
def open_outputs(folder: Path) -> Iterator[Outputs]:
    """Yield a folder's outputs, to write them. A second writer waits its turn."""
    with locked(folder, "lock"):
        yield Outputs(folder)


@contextmanager
def locked(folder: Path, name: str) -> Iterator[None]:
    """Wait until no other process or thread holds the folder's lock of that name, and hold it."""
    (folder / _HIDDEN).mkdir(parents=True, exist_ok=True)
    with (folder / _HIDDEN / name).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def folder_name(model: str) -> str:
    """Name a folder after a model; a hash keeps apart names that had to be changed."""
    name = re.sub(r"[^\w.@+=-]+", "_", model)[-100:].strip("._")
    return name if name == model else f"{name}-{hashlib.sha256(model.encode()).hexdigest()[:6]}"


def as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would compute. A number or dashes are safe."""
    return f"'{cell}" if re.match(r"(?![+-][\d.,]*$|-+$)[=+@\t\r-].", cell) else cell


def first_free(folder: Path, pattern: str) -> Path:
    """Return the first path in `folder` that does not exist, counting from 1 at the `{}`."""
    paths = (folder / pattern.replace("{}", str(number)) for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def _sum(path: Path) -> str | None:
    """Return a checksum, or None for anything but a plain file."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, xxhash.xxh3_128).hexdigest()
