"""Any sweep, shrunk to run on two CPU cores."""

from typing import Any

from lmfmri.corpus.settings import Corpus
from lmfmri.sweep.settings import Sweep
from lmfmri.training.settings import Ngram, Training

_SCALE = 0.002  # 8.8 MB of books, about 2 million tokens
_EVALUATION_BYTES = 100_000
_SIZE = {"width": 128, "vocabulary": 8000, "accumulation": 1}
_TRANSFORMER = {"context": 64, "batch_size": 32, "warmup": 0.05, "dropout": 0.0}
_FAMILIES: dict[str, dict[str, Any]] = {
    "glove": {},
    "lstm": {"epochs": 2, "batch_size": 32, "dropout": 0.1},
    "gpt2": _TRANSFORMER | {"epochs": 2, "learning_rate": 3e-3},
    # Masked prediction stays at word frequencies for a long time unless sequences are short.
    "bert": _TRANSFORMER | {"epochs": 3, "learning_rate": 1e-3, "context": 16, "batch_size": 64},
}


def at_laptop_size(sweep: Sweep) -> Sweep:
    """Replace each training's size and schedule, keeping its family, depth, set and seed."""
    models = [
        Training(**dict(model) | _SIZE | _FAMILIES[model.family])
        if isinstance(model, Training)
        else model.model_copy(update={"vocabulary": _SIZE["vocabulary"]})
        if isinstance(model, Ngram)
        else model
        for model in sweep.models
    ]
    corpus = sweep.corpus and Corpus(
        **dict(sweep.corpus)
        | {"scale": min(_SCALE, sweep.corpus.scale), "evaluation_bytes": _EVALUATION_BYTES}
    )
    return sweep.changed(name=f"{sweep.name}-laptop", models=models, corpus=corpus)
