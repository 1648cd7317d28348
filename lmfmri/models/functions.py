"""Models that are Python objects of the user's. They run in the user's own process."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmfmri.data.stimulus.story import Story
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, FeaturesOnly, Layer, Model

FUNCTION = "function"  # the family of a `FromFunction`


@dataclass(frozen=True)
class FromFunction(FeaturesOnly):
    """Features from a function, which is given a run's words and returns (words, features).

    It may also return (words,), or (layers, words, features). Its results are stored under its
    name, its code and its `version`. Change that when anything else that it depends on changes.
    """

    name: str
    function: Callable[[list[str]], ArrayLike]
    version: str = field(kw_only=True)

    def __post_init__(self) -> None:
        _check_name(self.name)
        if not callable(self.function):
            raise InputError(f"FromFunction {self.name!r} needs a function of a list of words.")

    def key_fields(self) -> dict[str, Any]:
        code = getattr(self.function, "__code__", None)
        return {"function": self.name, "version": str(self.version), "code": _describe_code(code)}

    @contextmanager
    def open(self) -> Iterator[Model]:
        yield self

    def layers(self, story: Story, context: Context) -> list[Layer]:
        """Timed punctuation marks get zeros."""
        is_word = story.timings.is_word
        words = [token for token, wanted in zip(story.tokens, is_word, strict=True) if wanted]
        values = np.asarray(self.function(list(words)), dtype=np.float32)
        layers = values.reshape(1, -1, 1) if values.ndim == 1 else np.array(values, ndmin=3)
        if layers.ndim != 3 or layers.shape[1] != len(words) or not layers.size:
            raise InputError(
                f"Its function returned the shape {values.shape} for {len(words):,} words; "
                "expected (words, features)."
            )
        spread = np.zeros((len(layers), len(is_word), layers.shape[2]), dtype=np.float32)
        spread[:, is_word] = layers
        return list(spread)


@dataclass(frozen=True)
class FromModule:
    """A transformers network in memory, with its tokenizer. It runs on the device that it is on.

    Its results are stored under its weights, its configuration and its states on a few tokens. Give
    a `version` if it can change in a way that those do not show.
    """

    name: str
    network: Any = field(repr=False)
    tokenizer: Any = field(repr=False)
    version: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        _check_name(self.name)
        if not hasattr(self.network, "base_model") or not getattr(self.tokenizer, "is_fast", False):
            raise InputError(
                f"FromModule {self.name!r} needs a transformers model, and then a fast tokenizer."
            )

    def key_fields(self) -> dict[str, Any]:
        import torch

        digest = hashlib.sha256()
        for name, tensor in self.network.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        with self.open() as model:  # a hook changes the states, and not the weights
            states = [f"{value:.3g}" for value in model.sample_states()]
        tokenizer = [self.tokenizer.backend_tokenizer.to_str(), self.tokenizer.special_tokens_map]
        return {
            "weights": digest.hexdigest(),
            "network": [self.network.config.to_json_string(), states],
            "tokenizer": tokenizer,
            "version": str(self.version),
        }

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield it as a `Transformer`, without dropout, and leave it as it was."""
        from lmfmri.models.transformer import Transformer

        modes = {module: module.training for module in self.network.modules()}
        try:
            yield Transformer.of_network(self.network.eval(), self.tokenizer)
        finally:
            for module, training in modes.items():
                module.training = training


type InMemory = FromFunction | FromModule


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"A model's first argument is its name; found {name!r}.")


def _describe_code(code: Any) -> Any:
    """Return a function's instructions and constants, without its place in any file."""
    if isinstance(code, CodeType):
        return [code.co_code.hex(), code.co_names, [_describe_code(c) for c in code.co_consts]]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)
