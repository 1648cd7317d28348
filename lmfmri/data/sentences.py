"""A file of sentences in, and a table with one row per word out."""

import re
from pathlib import Path

import numpy as np
import pandas
from numpy.typing import NDArray

from lmfmri.data.tables import read_text
from lmfmri.errors import InputError
from lmfmri.outputs import Outputs, open_outputs

# What a spreadsheet would compute. A number or a run of dashes is safe.
_FORMULA = re.compile(r"(?![+-][\d.,]*$|-+$)(?=[=+@-].)")


def read_sentences(path: Path) -> list[str]:
    """Return the lines that are not blank."""
    if not path.is_file():
        raise InputError(f"The sentence file {path} does not exist.")
    if path.suffix.lower() in (".csv", ".tsv", ".parquet"):
        raise InputError(f"{path} is a table. Give a text file with one sentence on each line.")
    sentences = [line for line in read_text(path).split("\n") if line.split()]
    if not sentences:
        raise InputError(f"{path} holds no sentences.")
    return sentences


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
    words = ["'" + word if _FORMULA.match(word) else word for word in table["word"]]
    with open_outputs(path.parent) as outputs, outputs.writing(f"file {path.name}") as draft:
        table.assign(word=words).to_csv(draft / path.name, index=False)
        if _is_empty(path):
            path.unlink()


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size
