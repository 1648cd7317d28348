"""What to train: one model's settings, and grids of them."""

import math
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lmfmri.corpus.settings import TrainingSet
from lmfmri.corpus.tokenizer import TokenizerKind
from lmfmri.errors import InputError
from lmfmri.settings import Settings
from lmfmri.training.families import FAMILIES
from lmfmri.training.families.family import Family, Size
from lmfmri.training.origin import Origin

_HEAD_WIDTH = 64
NGRAM = "ngram:"


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


class Training(Settings):
    """One model to train. What is not given is the paper's value for the family."""

    family: str
    """A name in `FAMILIES`."""
    name: Annotated[str, Field(min_length=1)]
    """Defaults to the family, or for a hub model to "NAME-new" or "NAME-continued"."""
    layers: Annotated[int, Field(ge=1, le=128)] = 2
    width: Annotated[int, Field(ge=4, le=16384)] = 768
    vocabulary: Annotated[int, Field(ge=300, le=500_000)] = 50_001
    corpus: TrainingSet = "full"
    seed: NonNegativeInt = 0
    epochs: PositiveFloat
    context: Annotated[int, Field(ge=1, le=16384)]
    """Tokens in a sequence; for GloVe, the words counted on each side."""
    batch_size: PositiveInt = 1
    """Sequences in a step."""
    accumulation: PositiveInt = 1
    """The slices in which a batch goes through the model, to save memory."""
    learning_rate: PositiveFloat
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of steps over which the learning rate rises."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    clip: PositiveFloat = 1.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    recipe: Literal["paper", "fast"] = "paper"
    """How it is trained. The fast recipe has defaults of its own."""
    config: Annotated[str | None, Field(min_length=1), BeforeValidator(_as_text)] = None
    """For the family "hub": the hub name or folder whose architecture is trained from scratch."""
    start: Annotated[str | None, Field(min_length=1), BeforeValidator(_as_text)] = None
    """For the family "hub": the hub name or folder whose weights are trained further."""
    search: str | None = None
    """The name of the search that drew it."""
    origin: Origin | None = None
    """What `config` or `start` was found to hold. A sweep fills this in."""

    @property
    def heads(self) -> int:
        """Attention heads: the most that divide the width and are at least 64 wide."""
        return max(n for n in range(1, max(1, self.width // _HEAD_WIDTH) + 1) if not self.width % n)

    @property
    def kind(self) -> Family:
        return FAMILIES[self.family]

    @property
    def size(self) -> Size:
        return self.kind.size(self)

    @property
    def tokens_per_sequence(self) -> int:
        """Count the tokens of text in a sequence."""
        return self.context - (self.origin or self.kind).n_special

    @property
    def slice_size(self) -> int:
        """Count the sequences that go through the model together."""
        return self.batch_size // self.accumulation

    @property
    def tokenizer(self) -> TokenizerKind:
        return (self.origin or self.kind).tokenizer

    def steps_per_epoch(self, n_tokens: int) -> int:
        return self.kind.steps_per_epoch(self, n_tokens)

    def n_steps(self, n_tokens: int) -> int:
        return math.ceil(self.epochs * self.steps_per_epoch(n_tokens))

    def key_fields(self) -> dict[str, Any]:
        """Return the settings that shape the weights. See `lmfmri.store.keys` before adding one."""
        fields = {
            "family": self.family,
            "layers": self.layers,
            "width": self.width,
            "vocabulary": self.vocabulary,
            "corpus": self.corpus,
            "seed": self.seed,
            "epochs": self.epochs,
            "context": self.context,
            "batch_size": self.batch_size,
            "accumulation": self.accumulation,
            "learning_rate": self.learning_rate,
            "warmup": self.warmup,
            "dropout": self.dropout,
            "clip": self.clip,
            "precision": self.precision,
        }
        if self.recipe != "paper":
            fields["recipe"] = self.recipe
        if self.origin:
            fields |= {"origin": self.origin.key, "continued": self.start is not None}
        return _applicable(fields)

    def params(self) -> dict[str, Any]:
        """Return the settings as results show them."""
        names = {"config": self.config, "start": self.start, "search": self.search}
        names["architecture"] = self.origin.model_type if self.origin else None
        return self.key_fields() | {key: name for key, name in names.items() if name}

    @model_validator(mode="before")
    @classmethod
    def _fill_in_the_family(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        family = values.get("family")
        if not isinstance(family, str) or family not in FAMILIES:
            raise ValueError(f"family must be one of {', '.join(FAMILIES)}; found {family!r}")
        return {
            "name": _default_name(values),
            **FAMILIES[family].defaults_for(values),
            **_applicable(values),
        }

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.batch_size % self.accumulation:
            raise ValueError("batch_size must be a multiple of accumulation")
        if self.context < self.kind.least_context:
            raise ValueError(
                f"context must be at least {self.kind.least_context} for {self.family}"
            )
        self.kind.check(self)
        return self


class Ngram(Settings):
    """A Kneser-Ney n-gram model to fit. It has the word tokenizer of an LSTM of its vocabulary."""

    order: Annotated[int, Field(ge=1, le=20)] = 3
    name: Annotated[str, Field(min_length=1)]
    """Defaults to "ngram:ORDER"."""
    vocabulary: Annotated[int, Field(ge=300, le=500_000)] = 50_001
    corpus: TrainingSet = "full"

    @model_validator(mode="before")
    @classmethod
    def _fill_in_the_name(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {"name": f"{NGRAM}{values.get('order', 3)}"} | values


def parse_ngram(name: str) -> Ngram | None:
    """Return the settings that "ngram:ORDER" stands for, or None for any other name."""
    return Ngram(order=name.removeprefix(NGRAM)) if name.startswith(NGRAM) else None


def _applicable(values: dict[str, Any]) -> dict[str, Any]:
    """Leave out the settings that the family ignores."""
    family = FAMILIES.get(str(values.get("family")))
    ignored = family.ignored if family else ()
    return {key: value for key, value in values.items() if key not in ignored}


def _default_name(values: dict[str, Any], axes: Collection[str] = ()) -> str:
    """Return the family or, unless that is one of a grid's `axes`, the hub model's own name."""
    if values.get("start") and "start" not in axes:
        return f"{_label('start', str(values['start']))}-continued"
    if values.get("config") and "config" not in axes:
        return f"{_label('config', str(values['config']))}-new"
    return str(values.get("family"))


def _label(key: str, value: Any) -> str:
    if key in ("config", "start"):
        return Path(value).name
    return str(value) if key in ("corpus", "precision", "recipe") else f"{key}{value}"


def grid(**axes: Any) -> list[Training]:
    """Return a `Training` for each combination of the settings that are given as lists.

    Each is named by its family and its place on those axes, as in "gpt2-layers4-seed1". GloVe has
    no layers, so it appears once however many depths are listed.
    """
    lists = {k: list(v) for k, v in axes.items() if isinstance(v, list | tuple | range)}
    if empty := [key for key, values in lists.items() if not values]:
        raise InputError(f"grid: {empty[0]} is an empty list.")
    trainings: dict[str, Training] = {}
    for point in product(*lists.values()):
        values = _applicable(axes | dict(zip(lists, point, strict=True)))
        labels = [_label(key, values[key]) for key in lists if key in values and key != "family"]
        name = "-".join(
            [*([str(axes["name"])] if "name" in axes else []), _default_name(values, lists)]
        )
        training = Training(**values | {"name": "-".join([name, *labels])})
        if trainings.setdefault(training.name, training) != training:
            raise InputError(f"grid: two trainings would be named {training.name}.")
    return list(trainings.values())
