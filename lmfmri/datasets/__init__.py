"""Public studies, ERP trials and corpora, by the names that `lmfmri fetch` takes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from lmfmri.datasets.corpora import CORPORA, fetch_corpus
from lmfmri.datasets.frank import fetch_frank
from lmfmri.datasets.studies import STUDIES, fetch_study
from lmfmri.errors import InputError

# What fetches each, given a folder and a mirror; and the options that it takes besides.
DATASETS: dict[str, tuple[Callable[..., Path], tuple[str, ...]]] = {
    **{name: (partial(fetch_study, name), ("language", "subjects")) for name in STUDIES},
    "lebel": (partial(fetch_study, "lebel"), ("language", "subjects", "stories")),
    "frank2015": (fetch_frank, ()),
    **{name: (partial(fetch_corpus, name), ("size_mb",)) for name in CORPORA},
}


def fetch(name: str, to: str | Path | None, mirror: str | None, **options: Any) -> Path:
    """Download into `to`, and return the study, the trials or the corpus."""
    if name not in DATASETS:
        raise InputError(f"There is nothing named {name!r} to fetch. Try {', '.join(DATASETS)}.")
    download, taken = DATASETS[name]
    if any(value is not None and key not in taken for key, value in options.items()):
        raise InputError(
            "A language and subjects can be chosen for a study, stories for lebel, and a size for "
            "a corpus."
        )
    if "://" in str(to):
        raise InputError(f"Files are fetched to a local folder, not {to}.")
    folder = Path("data", name) if to is None else Path(to).expanduser()
    try:
        return download(folder, mirror=mirror, **{key: options[key] for key in taken})
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
