"""A part is a group of corpus files, cleaned by one task into stored text and an index.

A part whose text equals that of a stored one takes that one's key. So models are trained again only
if the text that they would see has really changed.
"""

import hashlib
import heapq
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from lmfmri.arrays import AnyArray, Indices
from lmfmri.corpus.documents import list_files, read_documents
from lmfmri.corpus.stimulus import StimulusFinder
from lmfmri.data.stimulus.story import plain_words
from lmfmri.store import Store, make_key
from lmfmri.store.entries import checksum

_PART_BYTES = 32 * 2**20
# A long document's sketch is its sentences with the smallest hashes; editions share most of them.
SKETCH_SIZE = 8
_SKETCH_FROM_BYTES = 20_000

INDEX = np.dtype([("start", "i8"), ("size", "i8"), ("hash", "u8"), ("sketch", "u4", SKETCH_SIZE)])


@dataclass(frozen=True)
class CorpusPart:
    """Until it `is_read`, its `key` is only the likeliest. The entry `pointer` has the real one."""

    key: str
    files: list[Path]
    pointer: str
    is_read: bool


def plan_parts(store: Store, source: Path | None, stimuli: Sequence[str]) -> list[CorpusPart]:
    groups: list[list[Path]] = []
    size = _PART_BYTES
    for file in [] if source is None else list_files(source):
        if size >= _PART_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.stat().st_size
    parts = []
    for files in groups:
        key = make_key("documents", files=store.fingerprint(files), stimuli=stimuli)
        is_read = store.has(pointer := make_key("screened", documents=key))
        parts.append(
            CorpusPart(store.read_json(pointer) if is_read else key, files, pointer, is_read)
        )
    return parts


def stored_parts(store: Store) -> dict[str, str]:
    """Return the checksums of each stored part's documents, by its key."""
    keys = store.keys("documents")
    sums = store.place.map(store.checksums, keys)
    return {key: own["text"] + own["index"] for key, own in zip(keys, sums, strict=True)}


def prepare_part(
    store: Store, part: CorpusPart, stimuli: Sequence[str], stored: Mapping[str, str] | None = None
) -> None:
    """Store the part's documents end to end, leaving out those that hold a stimulus."""
    with store.draft() as draft:
        _write_documents(draft, part.files, StimulusFinder(stimuli))
        key, stored = part.key, stored or {}
        text = checksum(draft / "text") + checksum(draft / "index")
        if not part.is_read and stored.get(key) != text:
            # A release that looked less closely for the stimulus may have used this key.
            unused = make_key("documents", again=key) if key in stored else key
            key = next((other for other in stored if stored[other] == text), unused)
        if not store.has(key):
            store.publish_draft(key, draft)
    store.write_json(part.pointer, key)


def _write_documents(folder: Path, files: list[Path], finder: StimulusFinder) -> None:
    with_stimulus = []
    with (folder / "text").open("wb") as out, (folder / "index").open("wb") as index:
        for file in files:
            for number, text in enumerate(read_documents(file), 1):
                words = plain_words(text)
                if finder.is_in(words):
                    with_stimulus.append(f"{file.name} (document {number})")
                elif words:
                    digest = hashlib.sha256(" ".join(words).encode()).digest()
                    data = text.encode(errors="replace")
                    row = (out.tell(), len(data), int.from_bytes(digest[:8]), _sketch(text))
                    index.write(np.array(row, INDEX).tobytes())
                    out.write(data)
    (folder / "with_stimulus.json").write_text(json.dumps(with_stimulus))


def _sketch(text: str) -> list[int]:
    """Return zeros for a document that is too short to have editions."""
    if len(text) < _SKETCH_FROM_BYTES:
        return [0] * SKETCH_SIZE
    sentences = (s.encode("ascii", "ignore").lower() for s in text.split(".") if len(s) > 60)
    letters = (sentence.translate(None, b" \"',;:-!?") for sentence in sentences)
    smallest = heapq.nsmallest(SKETCH_SIZE, {zlib.crc32(s) for s in letters if len(s) > 40})
    return smallest if len(smallest) == SKETCH_SIZE else [0] * SKETCH_SIZE


def read_index(store: Store, part_key: str) -> AnyArray:
    return np.fromfile(store.path(part_key, "index"), INDEX)


def read_passages(store: Store, part_keys: Sequence[str], rows: Indices) -> Iterator[str]:
    """Yield the text of each (part, start, size) row."""
    text_file = cache(lambda part: store.path(part_keys[part], "text"))
    for part, start, size in rows:
        with text_file(part).open("rb") as handle:
            handle.seek(start)
            yield handle.read(size).decode(errors="ignore")  # a cut may fall inside a character
