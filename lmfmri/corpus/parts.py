"""A part is a group of corpus files, cleaned by one task into stored text and an index."""

import hashlib
import heapq
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmfmri.corpus.documents import list_files, read_documents
from lmfmri.data.story import PHRASE_WORDS, phrases, plain_words
from lmfmri.store import Store, make_key

_PART_BYTES = 32 * 2**20
# A long document's sketch is its sentences with the smallest hashes; editions share most of them.
SKETCH_SIZE = 8
_SKETCH_FROM_BYTES = 20_000
# A document holds the stimulus if it shares this many separate phrases with it.
_STIMULUS_PHRASES = 5

INDEX = np.dtype([("start", "i8"), ("size", "i8"), ("hash", "u8"), ("sketch", "u4", SKETCH_SIZE)])


@dataclass(frozen=True)
class Part:
    key: str
    files: list[Path]


def plan_parts(store: Store, source: Path | None, stimuli: Sequence[str]) -> list[Part]:
    groups: list[list[Path]] = []
    size = _PART_BYTES
    for file in [] if source is None else list_files(source):
        if size >= _PART_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.stat().st_size
    return [
        Part(make_key("documents", files=store.fingerprint(files), stimuli=stimuli), files)
        for files in groups
    ]


def prepare_part(store: Store, part: Part, stimuli: Sequence[str]) -> None:
    """Store the part's documents end to end, leaving out those that hold a stimulus."""
    heard = set().union(*(phrases(plain_words(text)) for text in stimuli))
    enough = max(1, min(_STIMULUS_PHRASES, len(heard) // (4 * PHRASE_WORDS)))
    with_stimulus = []
    with store.publish(part.key) as draft:
        with (draft / "text").open("wb") as out, (draft / "index").open("wb") as index:
            for file in part.files:
                for number, text in enumerate(read_documents(file), 1):
                    words = plain_words(text)
                    if len(heard & phrases(words, step=PHRASE_WORDS)) >= enough:
                        with_stimulus.append(f"{file.name} (document {number})")
                    elif words:
                        digest = hashlib.sha256(" ".join(words).encode()).digest()
                        data = text.encode(errors="replace")
                        row = (out.tell(), len(data), int.from_bytes(digest[:8]), _sketch(text))
                        index.write(np.array(row, INDEX).tobytes())
                        out.write(data)
        (draft / "with_stimulus.json").write_text(json.dumps(with_stimulus))


def _sketch(text: str) -> list[int]:
    """Return zeros for a document that is too short to have editions."""
    if len(text) < _SKETCH_FROM_BYTES:
        return [0] * SKETCH_SIZE
    sentences = (s.encode("ascii", "ignore").lower() for s in text.split(".") if len(s) > 60)
    letters = (sentence.translate(None, b" \"',;:-!?") for sentence in sentences)
    smallest = heapq.nsmallest(SKETCH_SIZE, {zlib.crc32(s) for s in letters if len(s) > 40})
    return smallest if len(smallest) == SKETCH_SIZE else [0] * SKETCH_SIZE


def read_index(store: Store, part_key: str) -> NDArray[Any]:
    return np.fromfile(store.path(part_key, "index"), INDEX)


def read_passages(store: Store, part_keys: Sequence[str], rows: NDArray[np.int64]) -> Iterator[str]:
    """Yield the text of each (part, start, size) row."""
    text_file = cache(lambda part: store.path(part_keys[part], "text"))
    for part, start, size in rows:
        with text_file(part).open("rb") as handle:
            handle.seek(start)
            yield handle.read(size).decode(errors="ignore")  # a cut may fall inside a character
