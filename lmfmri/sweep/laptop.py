"""Any sweep, shrunk to run on two CPU cores."""

from typing import Any

from lmfmri.corpus.settings import Corpus
from lmfmri.sweep.settings import Sweep
from lmfmri.terminal import note
from lmfmri.training.families.family import LAPTOP_VOCABULARY
from lmfmri.training.settings import Ngram, Training

_SCALE = 0.002  # 8.8 MB of books, about 2 million tokens
_EVALUATION_BYTES = 100_000


def at_laptop_size(sweep: Sweep) -> Sweep:
    """Replace each training's size and schedule, except for the settings that are swept."""
    models, kept = list(sweep.models), set[str]()
    swept = _swept([*sweep.trainings, *sweep.ngrams])
    for index, model in enumerate(models):
        if isinstance(model, Training | Ngram):
            small = _small_settings(model)
            own = {key for key in small if _is_swept(model, key, swept)}
            if own & {"batch_size", "accumulation"}:  # one must be a multiple of the other
                own |= {"batch_size", "accumulation"}
            kept |= {key for key in own & small.keys() if getattr(model, key) != small[key]}
            shrunk = {key: value for key, value in small.items() if key not in own}
            models[index] = type(model)(**model.model_dump(exclude_unset=True) | shrunk)
    if kept:
        note(f"--laptop leaves the sweep's own {', '.join(sorted(kept))}, as it is swept.")
    corpus = sweep.corpus and Corpus(
        **dict(sweep.corpus)
        | {"scale": min(_SCALE, sweep.corpus.scale), "evaluation_bytes": _EVALUATION_BYTES}
    )
    return sweep.changed(name=f"{sweep.name}-laptop", models=models, corpus=corpus)


def _small_settings(model: Training | Ngram) -> dict[str, Any]:
    if isinstance(model, Ngram):
        return {"vocabulary": LAPTOP_VOCABULARY}
    return dict(model.kind.at_laptop_size(model))


def _family(model: Training | Ngram) -> str:
    """Return what models must share for a difference between them to be an axis."""
    if isinstance(model, Ngram):
        return "ngram"
    return f"{model.family} {model.recipe} {model.config} {model.start}"


def _swept(models: list[Training | Ngram]) -> set[tuple[str, str]]:
    """Return each family with each setting in which its models differ."""
    values: dict[tuple[str, str], set[Any]] = {}
    for model in models:
        for key in _small_settings(model):
            values.setdefault((_family(model), key), set()).add(getattr(model, key))
    return {axis for axis, seen in values.items() if len(seen) > 1}


def _is_swept(model: Training | Ngram, key: str, swept: set[tuple[str, str]]) -> bool:
    """Whether the setting is an axis. One with a single value shows only in the model's name."""
    value = getattr(model, key)
    return (
        (_family(model), key) in swept
        or f"-{key}{value:g}" in model.name
        or f"-{key}{value}" in model.name
    )
