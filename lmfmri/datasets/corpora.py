"""Public corpora, fetched into folders that `Corpus` reads."""

import csv
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet

from lmfmri.datasets.download import UnavailableError, download
from lmfmri.drafts import replacing
from lmfmri.errors import InputError, LmfmriError
from lmfmri.terminal import note, progress

type Advance = Callable[[float], None]

_WIKIPEDIA_FILES = 41


@dataclass(frozen=True)
class _Home:
    """A place from which a corpus is fetched.

    `fetch` takes the host, the folder, the bytes wanted and a function to report them to.
    """

    host: str
    size_mb: float
    licence: str
    fetch: Callable[[str, Path, float, Advance], None]


def fetch_corpus(name: str, folder: Path, size_mb: float | None, mirror: str | None) -> Path:
    home = CORPORA[name]
    size_mb = home.size_mb if size_mb is None else size_mb
    if not size_mb > 0:
        raise InputError("The size must be positive.")
    host = (mirror or home.host).rstrip("/")
    note(f"Fetching about {size_mb:,g} MB of {name}, in whole files, from {host}. {home.licence}")
    with progress(f"Fetching {name}", size_mb * 1e6) as advance:
        home.fetch(host, folder, size_mb * 1e6, advance)
    note(f"The corpus is in {folder}.")
    return folder


def _gutenberg(host: str, folder: Path, wanted: float, advance: Advance) -> None:
    """Take English books in a fixed, shuffled order, so that a larger size only adds books."""
    was_there = (catalogue := folder / "catalogue.csv").exists()
    download(f"{host}/cache/epub/feeds/pg_catalog.csv", catalogue)
    with catalogue.open(encoding="utf-8-sig", newline="") as handle:
        rows = list(csv.DictReader(handle))
    books = [
        int(row["Text#"])
        for row in rows
        if (row.get("Type"), row.get("Language")) == ("Text", "en")
    ]
    total = 0
    for book in sorted(books, key=lambda book: hashlib.sha256(b"%d" % book).digest()):
        if total >= wanted:
            break
        with suppress(UnavailableError):  # some books have no plain text
            url = f"{host}/cache/epub/{book}/pg{book}.txt"
            total += download(url, folder / f"pg{book}.txt", advance)
    if not total:
        if was_there:
            raise InputError(f"{catalogue} lists no book that {host} has. Move it away.")
        catalogue.unlink()
        raise LmfmriError(f"{host} has no English books under cache/epub.")


def _wikipedia(host: str, folder: Path, wanted: float, advance: Advance) -> None:
    for number in range(_WIKIPEDIA_FILES):
        name = f"train-{number:05}-of-{_WIKIPEDIA_FILES:05}.parquet"
        url = f"{host}/datasets/wikimedia/wikipedia/resolve/main/20231101.en/{name}"
        wanted -= download(url, folder / name, advance)
        if wanted <= 0:
            break


def _wikitext2(host: str, folder: Path, wanted: float, advance: Advance) -> None:
    """Its Parquet rows are lines, so they are joined into text, whose titles mark documents."""
    for split in ("train", "validation", "test"):
        name = f"{split}-00000-of-00001.parquet"
        url = f"{host}/datasets/Salesforce/wikitext/resolve/main/wikitext-2-raw-v1/{name}"
        download(url, table := folder / ".downloads" / name, advance)
        lines = pyarrow.parquet.read_table(table)["text"].to_pylist()
        text, path = "".join(line or "\n" for line in lines).encode(), folder / f"{split}.txt"
        if path.exists() and path.read_bytes() != text:
            raise InputError(f"{path} has other content. Move it away, or fetch to another folder.")
        with replacing(path) as draft:
            draft.write_bytes(text)


_SHARE_ALIKE = "Its licence is CC BY-SA 3.0 and the GFDL."
CORPORA = {
    # Project Gutenberg asks that programs use a mirror. A fifth of the books is held out.
    "gutenberg": _Home(
        "https://gutenberg.pglaf.org",
        5600,
        "Most of its books are in the public domain in the US; check your own country's law.",
        _gutenberg,
    ),
    "wikipedia": _Home("https://huggingface.co", 420, _SHARE_ALIKE, _wikipedia),
    "wikitext2": _Home("https://huggingface.co", 8, _SHARE_ALIKE, _wikitext2),
}
