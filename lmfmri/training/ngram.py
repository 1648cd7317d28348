"""Fitting an n-gram: to a sweep's training set, or straight to a folder of text."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lmfmri.corpus.documents import list_files, read_documents
from lmfmri.corpus.splits import CorpusPlan
from lmfmri.corpus.tokenizer import train_tokenizer
from lmfmri.corpus.tokens import TokenSet, cut_pieces, encode
from lmfmri.errors import InputError
from lmfmri.models.checkpoint import write_description
from lmfmri.models.ngram import KneserNey, check_size
from lmfmri.store import Store, make_key
from lmfmri.training.settings import Ngram

_MAX_WORDS = 10_000_000
_BYTES_PER_TOKEN = 5


@dataclass(frozen=True)
class NgramJob:
    """An n-gram to count on a sweep's corpus, and its place in the store."""

    settings: Ngram
    corpus: CorpusPlan

    @property
    def tokens(self) -> TokenSet:
        return TokenSet(self.corpus, self.settings.corpus, "word", self.settings.vocabulary)

    @property
    def key(self) -> str:
        return make_key("checkpoint", ngram=self.settings.order, tokens=self.tokens.tokenizer_key)

    def fit(self, store: Store) -> None:
        stream, order = self.tokens.stream(store), self.settings.order
        check_size(len(stream))
        model = KneserNey.fit(self.tokens.tokenizer(store), stream.read(0, len(stream)), order)
        with store.publish(self.key) as draft:
            model.save(draft)
            write_description(draft, {"family": "ngram", "step": 1, "order": order})


def fit_to_files(corpus: Path, order: int) -> KneserNey:
    """Fit to all of the text. Every word in it is known."""
    files = list_files(corpus)
    check_size(sum(file.stat().st_size for file in files) / _BYTES_PER_TOKEN)
    texts = [text for file in files for text in read_documents(file) if text]
    if not texts:
        raise InputError(f"The corpus {corpus} holds no text.")
    tokenizer = train_tokenizer(
        "word", _MAX_WORDS, lambda: (piece for text in texts for piece in cut_pieces(text)), 1
    )
    tokenizer.encode_special_tokens = True
    ids = np.concatenate(list(encode(tokenizer, "word", texts)), dtype=np.int64)
    return KneserNey.fit(tokenizer, ids, order)
