"""Word vectors in GloVe's text format: a word and its numbers on each line."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

from lmfmri.corpus.tokenizer import UNKNOWN, word_tokenizer
from lmfmri.data.stimulus.story import Story
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, FeaturesOnly, Layer

VECTORS_FILE = "vectors.txt"


def write_vectors(path: Path, words: Sequence[str], vectors: Layer) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")
    with path.open("wb") as out:
        for start in range(0, len(words), 4096):
            columns = list(np.ascontiguousarray(vectors[start : start + 4096].T))
            table = pyarrow.table(columns, names=[str(n) for n in range(len(columns))])
            pyarrow.csv.write_csv(table, numbers := pyarrow.BufferOutputStream(), options)
            lines = numbers.getvalue().to_pybytes().splitlines()
            pairs = zip(words[start : start + 4096], lines, strict=True)
            out.writelines(b"%s %s\n" % (word.encode(), line) for word, line in pairs)


def read_vectors(path: Path, wanted: Collection[str] | None = None) -> dict[str, Layer]:
    """Read the wanted words, or all. A first line of two counts, as word2vec writes, is skipped."""
    vectors: dict[str, Layer] = {}
    width = 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as lines:
        for number, line in enumerate(lines, 1):
            word = line.partition(" ")[0].partition("\t")[0]
            if width and wanted is not None and word not in wanted:
                continue
            cells = line[len(word) :].split()
            if not cells or (number == 1 and len(cells) == 1 and (word + cells[0]).isdigit()):
                continue
            width = width or len(cells)
            if len(cells) > width:  # a "word" with spaces in it, as in the published 840B vectors
                continue
            try:
                vectors.setdefault(word, np.array(cells, dtype=np.float32).reshape(width))
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: expected a word and {width} numbers."
                ) from None
    return vectors


class WordVectors(FeaturesOnly):
    """A word is looked up as written, then in lower case, then as the mean of its pieces."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: dict[str, tuple[dict[str, list[str]], dict[str, Layer]]] = {}

    def layers(self, story: Story, context: Context) -> list[Layer]:
        forms, vectors = self._look_up(story)
        unknown = vectors.get(UNKNOWN, np.zeros_like(next(iter(vectors.values()))))
        rows = {
            token: np.mean([vectors.get(form, unknown) for form in each], axis=0)
            for token, each in forms.items()
        }
        return [np.stack([rows[token] for token in story.tokens])]

    def n_unknown(self, story: Story) -> int:
        forms, vectors = self._look_up(story)
        return sum(any(form not in vectors for form in forms[token]) for token in story.tokens)

    def _look_up(self, story: Story) -> tuple[dict[str, list[str]], dict[str, Layer]]:
        """Return the forms that each token is the mean of, and the vectors that were found."""
        if story.key in self._found:
            return self._found[story.key]
        tokenizer, tried = word_tokenizer({}), {}
        for token in set(story.tokens):
            plain = tokenizer.normalizer.normalize_str(token)
            pieces = [piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(plain)]
            tried[token] = [token, plain, *pieces]
        vectors = read_vectors(self._path, {UNKNOWN}.union(*tried.values()))
        if not any(form in vectors for each in tried.values() for form in each):
            raise InputError(f"{self._path} has a vector for none of the story's words.")
        forms = {
            token: [form for form in each[:2] if form in vectors][:1] or each[2:] or [""]
            for token, each in tried.items()
        }
        return self._found.setdefault(story.key, (forms, vectors))
