"""The ERP data of Frank, Otten, Galli and Vigliocco (2015), in `stimuli_erp.mat`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from lmfmri.erp.trials.file import COMPONENTS
from lmfmri.erp.trials.table import RawTrials
from lmfmri.errors import InputError

FRANK_FILE = "stimuli_erp.mat"
_ORDERS = ("bigram", "trigram", "tetragram")
# Each per-word value, as its variable and column. The last column is the fully trained model's.
_PER_WORD = {
    "frequency": ("logwordfreq", 0),
    "length": ("wordlength", 0),
    **{name: ("surp_ngram", n) for n, name in enumerate(_ORDERS)},
    **{f"{name}_full": ("surp_ngramfull", n) for n, name in enumerate(_ORDERS)},
    "rnn": ("surp_rnn", -1),
    "psg": ("surp_psg", -1),
}


def read_frank(path: Path) -> RawTrials:
    try:
        return _unpack(loadmat(path))
    except (KeyError, IndexError, ValueError, OSError, NotImplementedError, MatReadError) as error:
        raise InputError(
            f"{path} does not have the layout of Frank et al.'s {FRANK_FILE} ({error!r})."
        ) from None


def _unpack(mat: dict[str, Any]) -> RawTrials:
    sentences = [[str(word.item()) for word in cell.ravel()] for cell in mat["sentences"].ravel()]

    def stacked(name: str) -> Any:
        return np.concatenate(list(mat[name].ravel()))

    def per_word(name: str, column: int) -> Any:
        cells = zip(mat[name].ravel(), sentences, strict=True)
        return np.concatenate([cell.reshape(len(words), -1)[:, column] for cell, words in cells])

    amplitudes, words = stacked("ERP"), [word for sentence in sentences for word in sentence]
    if amplitudes.shape[::2] != (len(words), len(COMPONENTS)):
        raise ValueError(f"ERP is {amplitudes.shape} for {len(words)} words")
    item, participant, component = np.indices(amplitudes.shape).reshape(3, -1)
    position = np.concatenate([np.arange(1, len(sentence) + 1) for sentence in sentences])[item]
    texts = [" ".join(sentence) for sentence in sentences for _ in sentence]
    roles = {
        "participant": participant + 1,
        "item": item + 1,
        "component": np.array(COMPONENTS, dtype=object)[component],
        "sentence": np.array(texts, dtype=object)[item],
        "position": position,
        "word": np.array(words, dtype=object)[item],
        "rejected": stacked("reject")[item, participant] == 1,
        "artefact": stacked("artefact")[item, participant] == 1,
        "amplitude": amplitudes.ravel().astype(np.float64),
    }
    numbers = {"position": position, "baseline": stacked("ERPbase")[item, participant, component]}
    numbers |= {name: per_word(*at)[item] for name, at in _PER_WORD.items() if at[0] in mat}
    return RawTrials(pandas.DataFrame(roles), pandas.DataFrame(numbers, dtype=np.float64))
