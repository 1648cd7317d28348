"""Downloads that resume, and that appear under their name only when whole."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import requests

from lmfmri.errors import InputError, LmfmriError
from lmfmri.terminal import note, progress

_ATTEMPTS = 4
_CONNECTIONS = 4
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "lmfmri"}
_TIMEOUT_SECONDS = 60


class NotFoundError(LmfmriError):
    """The server has no such file."""


@dataclass(frozen=True)
class Remote:
    """A file to fetch. `name` is its path within the folder."""

    url: str
    name: str
    size: int | None = None
    md5: str | None = None


def list_bucket(bucket: str, root: str, prefix: str) -> list[Remote]:
    """List a public S3 bucket under `root + prefix`, naming files from `root`."""
    files, query = [], {"list-type": "2", "prefix": root + prefix}
    while True:
        with _reporting(bucket):
            reply = requests.get(bucket, query, headers=_HEADERS, timeout=_TIMEOUT_SECONDS)
            reply.raise_for_status()
            page = ElementTree.fromstring(reply.content)
        for item in page.iterfind("{*}Contents"):
            key, size, tag = (item.findtext(f"{{*}}{n}", "") for n in ("Key", "Size", "ETag"))
            # A tag is the MD5 sum unless the file was uploaded in parts.
            md5 = match[1] if (match := re.fullmatch(r'"([0-9a-f]{32})"', tag)) else None
            files.append(Remote(f"{bucket}/{quote(key)}", key.removeprefix(root), int(size), md5))
        if not (token := page.findtext("{*}NextContinuationToken")):
            return files
        query["continuation-token"] = token


def download_all(title: str, files: list[Remote], folder: Path, licence: str) -> None:
    """State size and licence, then fetch the files that `folder` lacks."""
    missing = [file for file in files if not (folder / file.name).exists()]
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        size = sum(pool.map(_size, missing))
        note(
            f"Fetching {len(missing)} of {title}'s {len(files)} files, "
            f"{size / 1e6:,.1f} MB. {licence}"
        )
        folder.mkdir(parents=True, exist_ok=True)
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(f"{folder} has only {free / 1e6:,.0f} MB free.")
        with progress(f"Fetching {title}", size) as advance:
            try:
                list(pool.map(lambda f: download(f.url, folder / f.name, advance, f.md5), missing))
            finally:
                pool.shutdown(cancel_futures=True)


def download(
    url: str,
    path: Path,
    advance: Callable[[float], None] = lambda n_bytes: None,
    md5: str | None = None,
) -> int:
    """Fetch `url` unless `path` exists, and return its size. `advance` is told of each piece."""
    if path.exists():
        advance(path.stat().st_size)
        return path.stat().st_size
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.part")
    with _reporting(url):
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                _continue(url, partial, advance)
                break
            except requests.RequestException:
                if attempt == _ATTEMPTS:
                    raise
    with partial.open("rb") as handle:
        wrong = md5 is not None and hashlib.file_digest(handle, "md5").hexdigest() != md5
    if wrong:
        partial.unlink()
        raise LmfmriError(f"{url} does not match its checksum, and was discarded. Try again.")
    return partial.replace(path).stat().st_size


def _size(file: Remote) -> int:
    if file.size is not None:
        return file.size
    with _reporting(file.url):
        reply = requests.head(
            file.url, headers=_HEADERS, timeout=_TIMEOUT_SECONDS, allow_redirects=True
        )
        reply.raise_for_status()
    return int(reply.headers.get("Content-Length", 0))


@contextmanager
def _reporting(url: str) -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, ElementTree.ParseError) as error:
        raise LmfmriError(
            f"{url} could not be fetched ({type(error).__name__}: {str(error)[:200]}). "
            "Run the command again to resume."
        ) from None


def _continue(url: str, partial: Path, advance: Callable[[float], None]) -> None:
    """Append to a partial file, or start again if the server's file is no longer the same."""
    version = partial.with_suffix(".version")
    headers = dict(_HEADERS)
    if partial.exists() and version.exists() and (known := version.read_text()):
        headers |= {"Range": f"bytes={partial.stat().st_size}-", "If-Range": known}
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
        if reply.status_code == HTTPStatus.NOT_FOUND:
            raise NotFoundError(f"{url} does not exist.")
        if reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
        reply.raise_for_status()
        with partial.open("ab" if reply.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as out:
            version.write_text(reply.headers.get("ETag") or reply.headers.get("Last-Modified", ""))
            for piece in reply.iter_content(2**16):
                advance(out.write(piece))
    version.unlink()
