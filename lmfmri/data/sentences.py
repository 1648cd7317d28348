"""A file of sentences in, and a table with one row per word out."""

from pathlib import Path

import numpy as np
import pandas
from numpy.typing import NDArray

from lmfmri.data.stimulus.alignment import is_unspaced
from lmfmri.data.text.files import kind_of, read_text
from lmfmri.data.text.tables import ROW_READERS
from lmfmri.errors import InputError
from lmfmri.outputs import Outputs, as_text, open_outputs

_MAX_WORD_CHARACTERS = 12  # in a script that is written without spaces


def read_sentences(path: Path) -> list[str]:
    """Return the lines that are not blank."""
    if not path.is_file():
        raise InputError(f"The sentence file {path} does not exist.")
    if kind_of(path) in (".csv", ".tsv", *ROW_READERS):
        raise InputError(f"{path} is a table. Give a text file with one sentence on each line.")
    sentences = [line for line in read_text(path).split("\n") if line.split()]
    if not sentences:
        raise InputError(f"{path} holds no sentences.")
    check_segmented(path, sentences)
    return sentences


def check_segmented(path: Path, sentences: list[str]) -> None:
    """Refuse Chinese or Japanese as it is written, in which a whole clause would be one word."""
    for sentence in sentences:
        words = [word for word in sentence.split() if not word.isascii()]
        lengths = [sum(is_unspaced(c) and c.isalpha() for c in word) for word in words]
        is_one_piece = len(sentence.split()) == 1 and sentence.strip()[-1] in "。！？"
        if max(lengths, default=0) > (2 if is_one_piece else _MAX_WORD_CHARACTERS):
            raise InputError(
                f"{path}: {sentence[:30]!r} is not segmented into words. Put spaces between the "
                "words. A model then reads the sentence without them."
            )


def check_output(path: Path) -> None:
    """Refuse to replace anything but an empty file, or an unchanged table that lmfmri wrote."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a CSV file to write.")
    is_ours = Outputs(path.parent).is_ours(f"file {path.name}", path.name)
    if path.exists() and not (is_ours or _is_empty(path)):
        raise InputError(
            f"{path} exists, and is not known to be as lmfmri wrote it. Give another --out, or "
            "delete it."
        )
    path.parent.mkdir(parents=True, exist_ok=True)


def word_table(sentences: list[str], surprisal: NDArray[np.float64]) -> pandas.DataFrame:
    """Sentences and positions are counted from one."""
    rows = [
        (number, position, word)
        for number, sentence in enumerate(sentences, 1)
        for position, word in enumerate(sentence.split(), 1)
    ]
    table = pandas.DataFrame(rows, columns=["sentence", "position", "word"])
    return table.assign(surprisal=surprisal)


def write_words(path: Path, table: pandas.DataFrame) -> None:
    words = table["word"].map(as_text)
    with open_outputs(path.parent) as outputs, outputs.writing(f"file {path.name}") as draft:
        table.assign(word=words).to_csv(draft / path.name, index=False)
        if _is_empty(path):
            path.unlink()


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size
