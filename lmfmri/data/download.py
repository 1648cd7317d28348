"""Downloads that resume, and that appear under their name only when whole."""

from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import requests

from lmfmri.errors import LmfmriError

_ATTEMPTS = 4
_TIMEOUT_SECONDS = 60


class NotFoundError(LmfmriError):
    """The server has no such file."""


def download(url: str, path: Path, advance: Callable[[float], None] = lambda n_bytes: None) -> int:
    """Fetch `url` unless `path` exists, and return its size. `advance` is told of each piece."""
    if path.exists():
        advance(path.stat().st_size)
        return path.stat().st_size
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.part")
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _continue(url, partial, advance)
            break
        except requests.RequestException as error:
            if attempt == _ATTEMPTS:
                raise LmfmriError(
                    f"{url} could not be fetched ({type(error).__name__}: {str(error)[:200]}). "
                    "Run the command again to resume."
                ) from None
    return partial.replace(path).stat().st_size


def _continue(url: str, partial: Path, advance: Callable[[float], None]) -> None:
    """Append to a partial file, or start again if the server's file is no longer the same."""
    version = partial.with_suffix(".version")
    headers = {"Accept-Encoding": "identity", "User-Agent": "lmfmri"}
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
