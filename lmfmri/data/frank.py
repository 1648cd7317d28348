"""The ERP data of Frank, Otten, Galli and Vigliocco (2015): `stimuli_erp.mat`, and its download."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from lmfmri.data.download import Remote, download_all
from lmfmri.data.trial_file import COMPONENTS
from lmfmri.data.trial_table import RawTrials
from lmfmri.drafts import replacing
from lmfmri.errors import InputError, LmfmriError
from lmfmri.terminal import note

_HOST = "https://ars.els-cdn.com"
_ARCHIVE = "content/image/1-s2.0-S0093934X15001182-mmc1.zip"
_FILE = "stimuli_erp.mat"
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
            f"{path} does not have the layout of Frank et al.'s {_FILE} ({error!r})."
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


def fetch_frank(folder: Path, mirror: str | None) -> Path:
    """Return the .mat file. A long table of the same trials, and the sentences, lie beside it."""
    mat, archive = folder / _FILE, folder / "frank2015.zip"
    if not mat.exists():
        remote = Remote(f"{(mirror or _HOST).rstrip('/')}/{_ARCHIVE}", archive.name)
        credit = "It names no licence; cite Frank et al. (2015), Brain and Language 140."
        was_there = archive.exists()
        download_all("frank2015", [remote], folder, credit)
        try:
            with zipfile.ZipFile(archive) as opened, replacing(mat) as draft:
                (member,) = (n for n in opened.namelist() if PurePosixPath(n).name == _FILE)
                with opened.open(member) as source, draft.open("wb") as target:
                    shutil.copyfileobj(source, target)
        except zipfile.BadZipFile, ValueError:
            if was_there:
                raise InputError(f"{archive} does not hold {_FILE}. Move it away.") from None
            archive.unlink()
            raise LmfmriError(f"{remote.url} is not a zip file that holds {_FILE}.") from None
    raw = read_frank(mat)
    if not (table := folder / "trials.parquet").exists():
        with replacing(table) as draft:
            raw.roles.join(raw.numbers.drop(columns="position")).to_parquet(draft)
    if not (text := folder / "sentences.txt").exists():
        with replacing(text) as draft:
            draft.write_text("\n".join(raw.roles["sentence"].unique()) + "\n", encoding="utf-8")
    note(f"The trials are {mat} and, as a long table, {table}.")
    return mat
