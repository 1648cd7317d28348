"""Files in, clean documents out, one at a time."""

import gzip
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet

from lmfmri.data.text.files import read_text
from lmfmri.errors import InputError

SUFFIXES = (".txt", ".jsonl", ".jsonl.gz", ".parquet")
# A text file longer than this is a collection, and is streamed in pieces of about this size.
_MAX_DOCUMENT_BYTES = 8 * 2**20
_TEXT_FIELDS = ("text", "content")

_BOOK_START = re.compile(
    r"\*\*\* ?START OF (?:THE|THIS) (?:COPYRIGHTED )?PROJECT GUTENBERG[^*]{0,400}\*\*\*"
    r"|\*END\*? ?THE SMALL PRINT.*",
    re.IGNORECASE,
)
_BOOK_END = re.compile(
    r"\n[ *]*End of (?:the |this )?(?:copyrighted )?Project Gutenberg", re.IGNORECASE
)
_CREDITS = re.compile(
    r"\s*(?:Produced by|E-?text prepared by|Transcribed from).*?\n\s*\n", re.DOTALL
)
_ILLUSTRATION = re.compile(r"\[Illustration[^\]]{0,500}\]")
_WIKITEXT_TITLE = re.compile(r" = [^=].* = \s*")


def list_files(source: Path) -> list[Path]:
    """Return the corpus files under a folder, in a fixed order."""
    if not source.exists():
        raise InputError(f"The corpus {source} does not exist. See `lmfmri fetch --help`.")
    found = source.rglob("*") if source.is_dir() else [source]
    files = sorted(
        file.absolute()
        for file in found
        if file.name.lower().endswith(SUFFIXES)
        and not any(part.startswith(".") for part in file.relative_to(source).parts)
        and file.is_file()
    )
    if not files:
        raise InputError(f"The corpus {source} has no files ending in {', '.join(SUFFIXES)}.")
    return files


def read_documents(file: Path) -> Iterator[str]:
    """Yield a file's documents, cleaned. Some may be empty."""
    name = file.name.lower()
    try:
        if name.endswith(".parquet"):
            texts = _parquet_texts(file)
        elif name.endswith(".txt"):
            texts = _plain_texts(file)
        else:
            texts = _json_texts(file)
        yield from map(clean_document, texts)
    except (OSError, EOFError, UnicodeError, pyarrow.ArrowException) as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def clean_document(text: str) -> str:
    """Strip Project Gutenberg's header, licence and markup, and put the text on one line."""
    if start := _BOOK_START.search(text, endpos=50_000):
        text = text[start.end() :]
        if credits := _CREDITS.match(text, endpos=1000):
            text = text[credits.end() :]
    if end := _BOOK_END.search(text, pos=max(0, len(text) - 50_000)):
        text = text[: end.start()]
    text = _ILLUSTRATION.sub("", text).replace("_", "")
    for mark in "-.,":  # WikiText writes "well @-@ known"
        text = text.replace(f" @{mark}@ ", mark)
    return " ".join(unicodedata.normalize("NFC", text.replace("<unk>", "")).split())


def _plain_texts(file: Path) -> Iterator[str]:
    if file.stat().st_size <= _MAX_DOCUMENT_BYTES:
        yield from _join_lines(read_text(file, exact=False).splitlines(keepends=True))
        return
    with file.open(encoding="utf-8-sig") as handle:
        yield from _join_lines(iter(lambda: handle.readline(2**20), ""))


def _join_lines(lines: Iterable[str]) -> Iterator[str]:
    """Gather lines into documents, which end at a WikiText title or at the size limit."""
    document: list[str] = []
    size = 0
    for line in lines:
        if document and (size > _MAX_DOCUMENT_BYTES or _WIKITEXT_TITLE.fullmatch(line)):
            yield "".join(document)
            document, size = [], 0
        document.append(line)
        size += len(line)
    yield "".join(document)


def _json_texts(file: Path) -> Iterator[str]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    with opener(file, "rt", encoding="utf-8-sig") as handle:
        for number, line in enumerate(handle, 1):
            if line.isspace():
                continue
            place = f"{file}, line {number}"
            try:
                record = json.loads(line)
            except ValueError as error:
                raise InputError(f"{place} is not JSON: {error}") from None
            yield _as_text(
                record[_text_field(record if isinstance(record, dict) else [], place)], place
            )


def _parquet_texts(file: Path) -> Iterator[str]:
    with pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table:
        column = _text_field(table.schema_arrow.names, str(file))
        for batch in table.iter_batches(batch_size=32, columns=[column], use_threads=False):
            yield from (_as_text(text, str(file)) for text in batch[0].to_pylist())


def _text_field(names: Iterable[str], place: str) -> str:
    by_lower = {name.lower(): name for name in names}
    for field in _TEXT_FIELDS:
        if field in by_lower:
            return by_lower[field]
    raise InputError(f"{place} has no field named text; it has {list(by_lower.values())}.")


def _as_text(value: object, place: str) -> str:
    if not isinstance(value, str | None):
        raise InputError(f"{place}: text must be a string, not {type(value).__name__}.")
    return value or ""
