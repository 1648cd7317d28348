"""A training set as shards of token ids, written by parallel tasks and read as one stream."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from tokenizers import Tokenizer

from lmfmri.arrays import AnyArray, Indices
from lmfmri.corpus.parts import read_passages
from lmfmri.corpus.splits import CorpusPlan, Rows, held_out_texts, take_bytes, training_rows
from lmfmri.corpus.tokenizer import SEPARATOR, TokenizerKind, train_tokenizer
from lmfmri.store import Store, make_key

SHARD_BYTES = 16 * 2**20  # stored shards are known by their number alone, so this must not change
PLAIN_TOKENIZER = "plain-tokenizer.json"  # in a published one's folder; it neither cuts nor pads
_TOKENIZER_SAMPLE_BYTES = 256 * 2**20
_PIECES_AT_ONCE = 1024
_PIECE = re.compile(r".{1,8000}\S{0,1000}", re.DOTALL)


class Published(NamedTuple):
    """A published tokenizer: the key of its folder, and the id that it puts between documents."""

    key: str
    separator: int


@dataclass(frozen=True)
class TokenSet:
    """One training set under one tokenizer, which is trained on that set alone or `published`."""

    corpus: CorpusPlan
    name: str
    kind: TokenizerKind
    vocabulary: int
    published: Published | None = None

    @property
    def tokenizer_key(self) -> str:
        if self.published:
            return make_key("tokenizer", corpus=self.corpus.key, set=self.name, of=self.published)
        return make_key(
            "tokenizer", corpus=self.corpus.key, set=self.name, kind=self.kind, size=self.vocabulary
        )

    @property
    def count_key(self) -> str:
        return make_key("tokens", of=self.tokenizer_key)

    def shards(self, store: Store) -> dict[str, Rows]:
        """Return the passages of each shard by its key, once the corpus has been split."""
        rows = training_rows(store, self.corpus.key, self.name)
        number = (np.cumsum(rows[:, 2]) - rows[:, 2]) // SHARD_BYTES
        groups = np.split(rows, np.flatnonzero(np.diff(number)) + 1)
        keys = (make_key("tokens", of=self.tokenizer_key, shard=n) for n in range(len(groups)))
        return dict(zip(keys, groups, strict=True))

    def tokenizer(self, store: Store) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(store.path(self.tokenizer_key, "tokenizer.json")))
        tokenizer.encode_special_tokens = True  # "[MASK]" in a book is only text
        return tokenizer

    def stream(self, store: Store) -> TokenStream:
        dtype = _id_type(self.tokenizer(store))
        paths = store.place.map(lambda key: store.path(key, "ids"), self.shards(store))
        return TokenStream([np.memmap(path, dtype, "r") for path in paths])

    def n_tokens(self, store: Store) -> int:
        """Count the tokens once they are stored, without fetching them."""
        if not store.has(self.count_key):
            n_bytes = sum(store.place.map(store.size, self.shards(store)))
            store.write_json(self.count_key, n_bytes // _id_type(self.tokenizer(store))().itemsize)
        return int(store.read_json(self.count_key))

    def validation(self, store: Store) -> TokenStream:
        texts = held_out_texts(store, self.corpus.key, "validation")
        return TokenStream([np.concatenate(list(self.encode(store, texts)))])

    def encode(self, store: Store, texts: Iterable[str]) -> Iterator[AnyArray]:
        separator = self.published.separator if self.published else None
        return encode(self.tokenizer(store), self.kind, texts, separator)


class TokenStream:
    """Memory-mapped shards, read as if they were one array."""

    def __init__(self, shards: Sequence[AnyArray]) -> None:
        self.shards = shards
        self._edges = np.cumsum([0, *map(len, shards)])

    def __len__(self) -> int:
        return int(self._edges[-1])

    def read(self, start: int, length: int) -> Indices:
        first, last = np.searchsorted(self._edges, [start, start + length - 1], "right") - 1
        pieces = [
            self.shards[n][max(0, start - self._edges[n]) : start + length - self._edges[n]]
            for n in range(first, last + 1)
        ]
        return np.concatenate(pieces, dtype=np.int64)


def prepare_tokenizer(store: Store, tokens: TokenSet) -> None:
    rows = training_rows(store, tokens.corpus.key, tokens.name)
    sample = take_bytes(rows, _TOKENIZER_SAMPLE_BYTES)

    def texts() -> Iterator[str]:
        for text in read_passages(store, tokens.corpus.part_keys, sample):
            yield from cut_pieces(text)

    if tokens.published:
        tokenizer = Tokenizer.from_file(str(store.path(tokens.published.key, PLAIN_TOKENIZER)))
    else:
        tokenizer = train_tokenizer(tokens.kind, tokens.vocabulary, texts)
    with store.publish(tokens.tokenizer_key) as draft:
        tokenizer.save(str(draft / "tokenizer.json"))


def prepare_shard(store: Store, tokens: TokenSet, key: str, rows: Rows) -> None:
    texts = read_passages(store, tokens.corpus.part_keys, rows)
    with store.publish(key) as draft, (draft / "ids").open("wb") as out:
        out.writelines(ids.data for ids in tokens.encode(store, texts))


def encode(
    tokenizer: Tokenizer, kind: TokenizerKind, texts: Iterable[str], separator: int | None = None
) -> Iterator[AnyArray]:
    """Yield the ids of the texts in batches, each text after a separator."""
    separator = tokenizer.token_to_id(SEPARATOR[kind]) if separator is None else separator
    pieces = (
        piece for text in texts for piece in chain([""], cut_pieces(text))
    )  # "" is the separator
    for batch in batched(pieces, _PIECES_AT_ONCE):  # noqa: B911 (a GPU host's Python has no `strict`)
        # Our own tokenizers take each word by itself, so each distinct word is encoded once.
        words: list[str] = []
        for piece in batch:
            by_word = kind != "published" and _is_plain(piece)
            words += piece.removeprefix(" ").split(" ") if by_word else [piece]
        found = pyarrow.array(words, pyarrow.large_string()).dictionary_encode()
        distinct = found.dictionary.to_pylist()
        encoded = tokenizer.encode_batch_fast(distinct, add_special_tokens=False)
        ids = [
            each.ids if word else [separator] for word, each in zip(distinct, encoded, strict=True)
        ]
        table = pyarrow.array(ids, pyarrow.large_list(pyarrow.uint32()))
        yield table.take(found.indices).flatten().to_numpy().astype(_id_type(tokenizer))


def _is_plain(piece: str) -> bool:
    """Whether it is words with one space between them."""
    return piece.isprintable() and "  " not in piece and not piece.endswith(" ")


def cut_pieces(text: str) -> Iterator[str]:
    """Cut before spaces, which splits no token. A tokenizer's memory grows with its input."""
    return (match[0] for match in _PIECE.finditer(text))


def _id_type(tokenizer: Tokenizer) -> type[np.unsignedinteger[Any]]:
    return np.uint16 if tokenizer.get_vocab_size() <= 2**16 else np.uint32
