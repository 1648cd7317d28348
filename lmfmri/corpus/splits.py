"""Duplicates dropped, documents held out, and the nested training sets."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lmfmri.arrays import AnyArray, Indices
from lmfmri.corpus.parts import (
    INDEX,
    SKETCH_SIZE,
    CorpusPart,
    plan_parts,
    read_index,
    read_passages,
)
from lmfmri.corpus.settings import BOOK_BYTES, WIKIPEDIA_BYTES, Corpus
from lmfmri.errors import InputError
from lmfmri.store import Store, make_key

type Rows = Indices  # (passages, 3): part, start, size

_EXCERPT_BYTES = 10_000


@dataclass(frozen=True)
class CorpusPlan:
    """The keys of a corpus, which are known before any text is read."""

    key: str
    settings: Corpus
    parts: list[CorpusPart]
    n_book_parts: int

    @property
    def part_keys(self) -> list[str]:
        return [part.key for part in self.parts]

    @cached_property
    def source_bytes(self) -> tuple[int, int]:
        """The size of the books' files, and of Wikipedia's."""
        sizes = [sum(file.stat().st_size for file in part.files) for part in self.parts]
        return sum(sizes[: self.n_book_parts]), sum(sizes[self.n_book_parts :])


def plan_corpus(store: Store, corpus: Corpus, stimuli: Sequence[str]) -> CorpusPlan:
    books, wikipedia = (plan_parts(store, s, stimuli) for s in (corpus.books, corpus.wikipedia))
    key = make_key(
        "corpus",
        books=[part.key for part in books],
        wikipedia=[part.key for part in wikipedia],
        settings=corpus.key_fields(),
    )
    return CorpusPlan(key, corpus, books + wikipedia, len(books))


def split_corpus(store: Store, plan: CorpusPlan) -> None:
    """Store each training set as rows of passages, and the held-out text.

    Documents are ordered by the hash of their words, which shuffles them whatever the files are
    called. Each set of books is a prefix of that order, so the sets nest.
    """
    indices = [read_index(store, key) for key in plan.part_keys]
    index = np.concatenate(indices, dtype=INDEX)
    parts = np.repeat(np.arange(len(indices)), [len(each) for each in indices])
    kept = _distinct(index)
    rows = np.column_stack([parts, index["start"], index["size"]])[kept]
    books, wikipedia = rows[rows[:, 0] < plan.n_book_parts], rows[rows[:, 0] >= plan.n_book_parts]

    source = books if plan.n_book_parts else wikipedia
    if len(source) < 3:
        raise InputError(
            f"The corpus has {len(source)} usable documents. It is split by document, so it needs "
            "at least 3: one per text file, JSONL line or Parquet row."
        )
    n_held = max(1, round(plan.settings.held_out * len(source)))
    held = {"test": source[:n_held], "validation": source[n_held : 2 * n_held]}
    if plan.n_book_parts:
        books = books[2 * n_held :]
    else:
        wikipedia = wikipedia[2 * n_held :]

    scale = min(plan.settings.scale, books[:, 2].sum() / BOOK_BYTES["xlarge"])
    sets = {name: take_bytes(books, round(size * scale)) for name, size in BOOK_BYTES.items()}
    sets["wikipedia"] = take_bytes(wikipedia, round(WIKIPEDIA_BYTES * plan.settings.scale))
    full = np.vstack([sets["xlarge"], sets["wikipedia"]])
    sets["full"] = full[np.random.default_rng(0).permutation(len(full))]
    report = {
        "documents": len(kept),
        "duplicates": len(index) - len(kept),
        "with_stimulus": [
            name for key in plan.part_keys for name in _read(store, key, "with_stimulus")
        ],
        "bytes": {name: int(chosen[:, 2].sum()) for name, chosen in sets.items()},
    }
    with store.publish(plan.key) as draft:
        for name, chosen in sets.items():
            np.save(draft / f"{name}.npy", chosen)
        for name, chosen in held.items():
            excerpts = _excerpts(chosen, plan.settings.evaluation_bytes)
            texts = [text.strip() for text in read_passages(store, plan.part_keys, excerpts)]
            (draft / f"{name}.json").write_text(json.dumps(texts))
        (draft / "report.json").write_text(json.dumps(report))


def training_rows(store: Store, corpus_key: str, name: str) -> Rows:
    rows: Rows = np.load(store.path(corpus_key, f"{name}.npy"))
    return rows


def held_out_texts(
    store: Store, corpus_key: str, split: Literal["validation", "test"]
) -> list[str]:
    texts: list[str] = _read(store, corpus_key, split)
    return texts


def corpus_report(store: Store, corpus_key: str) -> Any:
    return _read(store, corpus_key, "report")


def _read(store: Store, key: str, name: str) -> Any:
    return json.loads(store.path(key, f"{name}.json").read_bytes())


def describe_corpus(store: Store, corpus_key: str) -> str:
    report = corpus_report(store, corpus_key)
    names = report["with_stimulus"]
    listed = f": {', '.join(names[:10])}{' and more' if names[10:] else ''}" if names else ""
    return (
        f"Corpus: {report['documents']:,} documents, {report['bytes']['full'] / 1e6:,.1f} MB in "
        f"the full training set. Left out {report['duplicates']:,} duplicates and {len(names)} "
        f"documents that hold the stimulus{listed}."
    )


def take_bytes(rows: Rows, n_bytes: int) -> Rows:
    """Return the leading passages that hold `n_bytes`, cutting the last one short."""
    before = np.cumsum(rows[:, 2]) - rows[:, 2]
    taken = rows[before < n_bytes]
    taken[:, 2] = np.minimum(taken[:, 2], n_bytes - before[: len(taken)])
    return taken


def _distinct(index: AnyArray) -> NDArray[np.intp]:
    """Order documents by hash, without copies or further editions of an earlier one."""
    _, order = np.unique(index["hash"], return_index=True)
    keep = np.ones(len(order), dtype=bool)
    owner: dict[int, int] = {}
    for position in np.flatnonzero(index["sketch"][order, -1]):
        sketch = index["sketch"][order[position]].tolist()
        shared = Counter(owner[value] for value in sketch if value in owner)
        keep[position] = max(shared.values(), default=0) < SKETCH_SIZE // 2
        if keep[position]:
            owner |= dict.fromkeys(sketch, position)
    return order[keep]


def _excerpts(rows: Rows, n_bytes: int) -> Rows:
    """Take about `n_bytes` evenly from the middles of documents, past their tables of contents."""
    excerpts = rows.copy()
    share = max(_EXCERPT_BYTES, n_bytes // len(rows))
    excerpts[:, 2] = np.minimum(rows[:, 2], share)
    excerpts[:, 1] += (rows[:, 2] - excerpts[:, 2]) // 2
    return take_bytes(excerpts, n_bytes)
