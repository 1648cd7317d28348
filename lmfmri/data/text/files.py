"""A user's file as bytes or text. Every reader of text and every named file goes through here."""

import gzip
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lmfmri.errors import InputError
from lmfmri.terminal import note

MAX_TEXT_BYTES = 500_000_000
_POINTERS = {
    b"/annex/objects/": "git-annex. Get it with `datalad get` or `git annex get`",
    b"version https://git-lfs": "Git LFS. Get it with `git lfs pull`",
}
# No Western European text has these: UTF-8's own pairs, or four accented letters in a row.
_NOT_WINDOWS_1252 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|[\xa1-\xff]{4}")


def kind_of(path: Path) -> str:
    """Return a file's ending in lower case, without any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def require_content(path: Path) -> None:
    """Refuse a file of a cloned data set whose content has not been fetched."""
    if path.is_symlink() and not path.exists():
        start = b"/annex/objects/" if "annex/objects" in os.readlink(path) else b""
    elif path.is_file():
        with path.open("rb") as handle:
            start = handle.read(32)
    else:
        return
    for mark, remedy in _POINTERS.items():
        if start.startswith(mark):
            raise InputError(f"{path} is only a pointer, and its content is in {remedy}.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into an error that names the file."""
    require_content(path)
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # each format's library has its own
        raise InputError(f"{path} cannot be read: {error}") from error


def read_text(path: Path, *, exact: bool = True) -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252 text, with line ends as "\\n".

    Where each word must be `exact`, a file that is clearly in none of those is refused.
    """
    from bs4.dammit import UnicodeDammit

    data = _read_bytes(path)
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8 text.")
    if exact and data and not (decoded.original_encoding or "").startswith("utf"):
        if odd := _NOT_WINDOWS_1252.search(data):
            raise InputError(
                f"{path} is in an unknown encoding, or mixes two: see line "
                f"{data.count(b'\n', 0, odd.start()) + 1}. Save it as UTF-8 text."
            )
        _note_encoding(path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


@cache
def _note_encoding(path: Path) -> None:
    note(f"{path} is not UTF-8, so it is read in the Western European encoding, Windows-1252.")


def _read_bytes(path: Path) -> bytes:
    require_content(path)
    too_large = InputError(
        f"{path} is larger than the {MAX_TEXT_BYTES // 10**6} MB limit for text."
    )
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise too_large
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with reading(path), gzip.open(path) as handle:
        data = handle.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise too_large
    return data
