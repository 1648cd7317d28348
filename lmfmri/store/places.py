"""Where a store's files lie: on a disk, or in an S3 bucket."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lmfmri.errors import InputError

S3 = "s3://"
_ATTEMPTS, _CONNECTIONS, _CHUNK_BYTES = 5, 16, 2**24


class File(NamedTuple):
    """A file of a store. `written` is in seconds since 1970."""

    name: str
    size: int
    written: float


class Disk:
    """A folder. Across several nodes it must be on a file system that they share."""

    def __init__(self, root: Path) -> None:
        self.local = root.resolve()
        self.address = str(self.local)

    def exists(self, name: str) -> bool:
        return os.path.exists(f"{self.address}/{name}")

    def files(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), os.scandir(self.local / folder) as entries:
            return [entry.name for entry in entries if entry.is_file()]
        return []

    def walk(self) -> Iterator[File]:
        for folder, _, names in self.local.walk():
            for path in (folder / name for name in names):
                with suppress(FileNotFoundError):
                    stat = path.lstat()
                    yield File(path.relative_to(self.local).as_posix(), stat.st_size, stat.st_mtime)

    def read(self, name: str) -> bytes:
        return (self.local / name).read_bytes()

    def fetch(self, name: str) -> Path:
        return self.local / name

    def put(self, draft: Path, name: str) -> None:
        with draft.open("rb") as handle:
            os.fsync(handle.fileno())
        (self.local / name).parent.mkdir(parents=True, exist_ok=True)
        draft.replace(self.local / name)

    def delete(self, name: str) -> None:
        (self.local / name).unlink(missing_ok=True)

    def clear(self, folder: str) -> None:
        shutil.rmtree(self.local / folder, ignore_errors=True)

    def prune(self) -> None:
        """Remove the folders that are empty."""
        for folder, _, _ in self.local.walk(top_down=False):
            with suppress(OSError):
                folder.rmdir()

    def forget(self, name: str) -> bool:
        """Drop this node's copy of a file, and return whether there was one. A disk has none."""
        return False

    def map[Item, T](self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return list(map(function, items))


class Bucket:
    """A prefix in S3. Files that must be mapped or opened by path are cached on each node."""

    def __init__(self, address: str, own_cache: Path | None = None) -> None:
        self.address, self._own_cache = address.rstrip("/"), own_cache
        self.prefix = self.address.removeprefix(S3)

    @property
    def local(self) -> Path:
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        return self._own_cache or cache_home / "lmfmri" / self.prefix

    @property
    def filesystem(self) -> Any:
        return _connect(self.prefix.partition("/")[0], os.environ.get("AWS_ENDPOINT_URL"))

    def exists(self, name: str) -> bool:
        return bool(_retry(lambda: self.filesystem.get_file_info(f"{self.prefix}/{name}")).is_file)

    def files(self, folder: str) -> list[str]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(f"{self.prefix}/{folder}", allow_not_found=True)
        found = _retry(lambda: self.filesystem.get_file_info(selector))
        return [info.base_name for info in found if info.is_file]

    def walk(self) -> Iterator[File]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(self.prefix, allow_not_found=True, recursive=True)
        for info in _retry(lambda: self.filesystem.get_file_info(selector)):
            if info.is_file:
                name = info.path.removeprefix(f"{self.prefix}/")
                yield File(name, info.size, info.mtime.timestamp())

    def read(self, name: str) -> bytes:
        def read() -> bytes:
            with self.filesystem.open_input_file(f"{self.prefix}/{name}") as source:
                return bytes(source.read())

        return _retry(read)

    def fetch(self, name: str) -> Path:
        path = self.local / name
        draft = path.with_name(f".{uuid.uuid4().hex}")

        def download() -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with (
                    self.filesystem.open_input_file(f"{self.prefix}/{name}") as source,
                    draft.open("wb") as target,
                ):

                    def copy(start: int) -> None:  # one connection gives about 80 MB a second
                        chunk = source.read_at(min(_CHUNK_BYTES, size - start), start)
                        if os.pwrite(target.fileno(), chunk, start) < len(chunk):
                            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

                    size = source.size()
                    self.map(copy, range(0, size, _CHUNK_BYTES))
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

        if not path.exists():
            _retry(download)
        return path

    def put(self, draft: Path, name: str) -> None:
        def upload() -> None:
            with (
                draft.open("rb") as source,
                self.filesystem.open_output_stream(f"{self.prefix}/{name}", None) as target,
            ):
                shutil.copyfileobj(source, target, _CHUNK_BYTES)

        _retry(upload)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            _retry(lambda: self.filesystem.delete_file(f"{self.prefix}/{name}"))

    def clear(self, folder: str) -> None:
        _retry(
            lambda: self.filesystem.delete_dir_contents(
                f"{self.prefix}/{folder}", missing_dir_ok=True
            )
        )
        shutil.rmtree(self.local / folder, ignore_errors=True)

    def prune(self) -> None:
        Disk(self.local).prune()

    def forget(self, name: str) -> bool:
        (self.local / name).unlink(missing_ok=True)
        return True

    def map[Item, T](self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """Overlap the requests' waits."""
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            return list(pool.map(function, items))


def open_place(address: str | Path) -> Disk | Bucket:
    return Bucket(str(address)) if str(address).startswith(S3) else Disk(Path(address))


def split_output(out: str | Path) -> tuple[Path, str]:
    """Return an output's local folder, for the report and MLflow, and the address of its store."""
    text = str(out)
    if "://" not in text and not text.startswith("s3:"):
        return Path(out).expanduser(), str(Path(out).expanduser() / "store")
    parts = text.removeprefix(S3).rstrip("/").split("/")
    if not text.startswith(S3) or {"", ".", ".."} & set(parts):
        raise InputError(f"The output must be a folder or the text s3://BUCKET/PREFIX, not {out}.")
    return Path("results", *parts), f"{S3}{'/'.join(parts)}/store"


@cache
def _connect(bucket: str, endpoint: str | None) -> Any:
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(
        region=region, endpoint_override=endpoint, allow_delayed_open=True, request_timeout=60
    )


def _retry[T](request: Callable[[], T]) -> T:
    """The client repeats single requests, but not a transfer that breaks off."""
    for attempt in range(_ATTEMPTS - 1):
        try:
            return request()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOSPC):
                raise
            time.sleep(0.1 * 3**attempt)
    return request()
