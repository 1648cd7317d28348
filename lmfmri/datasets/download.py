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
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import requests
from requests.adapters import HTTPAdapter, Retry

from lmfmri.errors import InputError, LmfmriError
from lmfmri.terminal import note, progress

_ATTEMPTS = 4
_CONNECTIONS = 4
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "lmfmri"}
_TIMEOUT_SECONDS = 60
# A busy server is asked again after 0, 2, 4, 8, 16 and 32 s, or when it says.
_BACK_OFF = Retry(
    total=6,
    connect=0,
    read=0,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=1,
    raise_on_status=False,
)
_UNAVAILABLE = (401, 403, 404, 410, 451)
_MAX_NAMED = 5


class UnavailableError(LmfmriError):
    """The server has no such file, or will not give it."""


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
        with _reporting(bucket), _request("GET", bucket, params=query) as reply:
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
    """State size and licence, then fetch the files that `folder` lacks.

    Files that the server refuses are named in an error at the end, once the others are there.
    """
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
            jobs = [pool.submit(download, f.url, folder / f.name, advance, f.md5) for f in missing]
            refused = []
            try:
                for job in jobs:
                    try:
                        job.result()
                    except UnavailableError as error:
                        refused.append(str(error))
            finally:
                pool.shutdown(cancel_futures=True)
    if refused:
        raise UnavailableError(
            f"{len(refused)} of {title}'s {len(files)} files could not be fetched, and the others "
            f"are in {folder}. {' '.join(refused[:_MAX_NAMED])}"
        )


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
            except requests.RequestException as error:
                # A server's own error has been waited for already.
                if attempt == _ATTEMPTS or isinstance(error, requests.HTTPError):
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
    with _reporting(file.url), _request("HEAD", file.url) as reply:
        return int(reply.headers.get("Content-Length", 0)) if reply.ok else 0


@contextmanager
def _request(method: str, url: str, **options: Any) -> Iterator[requests.Response]:
    with requests.Session() as session:
        session.headers.update(_HEADERS)
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_BACK_OFF))
        with session.request(method, url, timeout=_TIMEOUT_SECONDS, **options) as reply:
            yield reply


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
    headers: dict[str, str] = {}
    if partial.exists() and version.exists() and (known := version.read_text()):
        headers |= {"Range": f"bytes={partial.stat().st_size}-", "If-Range": known}
    with _request("GET", url, headers=headers, stream=True) as reply:
        if reply.status_code in _UNAVAILABLE:
            cause = HTTPStatus(reply.status_code).phrase.lower()
            raise UnavailableError(f"{url} is not available ({reply.status_code}, {cause}).")
        if reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
            _continue(url, partial, advance)
            return
        reply.raise_for_status()
        with partial.open("ab" if reply.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as out:
            version.write_text(reply.headers.get("ETag") or reply.headers.get("Last-Modified", ""))
            for piece in reply.iter_content(2**16):
                advance(out.write(piece))
    version.unlink()
