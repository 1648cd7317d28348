"""All that the rest of lmfmri knows of a family of models. What is given here suits GPT-2."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lmfmri.corpus.tokenizer import TokenizerKind
from lmfmri.errors import InputError
from lmfmri.training.learner import SAMPLED_SHARE, Learner

if TYPE_CHECKING:
    from lmfmri.corpus.tokens import TokenSet
    from lmfmri.store import Store
    from lmfmri.training.recipe import Recipe
    from lmfmri.training.settings import Training

LAPTOP_VOCABULARY = 8000
_NO_MATTER_FOR_TIME = {"name": "", "seed": 0, "corpus": "full", "epochs": 1, "learning_rate": 1e-4}


class Size(NamedTuple):
    """Estimates, for planning. Biases and norms are left out, and features are over all layers."""

    n_parameters: int
    n_features: int
    memory_bytes: int
    checkpoint_bytes: int

    @classmethod
    def of_network(cls, settings: Training, n_parameters: int, attention_bytes: int = 0) -> Size:
        """Count weights, gradients and moments; then each token's activations in each layer."""
        tokens = settings.slice_size * settings.context
        activations = tokens * settings.layers * (80 * settings.width + attention_bytes)
        n_features = settings.width * (settings.layers + 1)
        return cls(n_parameters, n_features, 20 * n_parameters + activations, 4 * n_parameters)


class Family:
    """A kind of model to train. A subclass sets `name`, `title` and whatever else differs.

    Attributes
    ----------
    name, title : what it is called in a sweep, and in the report.
    defaults, laptop : the values of `Training` unless others are given; and under `--laptop`.
    fast, laptop_fast : what the fast recipe changes in each of those.
    ignored : the settings of `Training` that mean nothing to it.
    n_special : the special tokens that take up room in each sequence.
    n_tables : the matrices that have a row for each token of the vocabulary.
    """

    name: str
    title: str
    colour = "0.35"
    optimiser = "AdamW"
    axis_labels = ("Step", "Loss (nats per token)")
    tokenizer: TokenizerKind = "bpe"
    defaults: Mapping[str, Any] = {
        "epochs": 5,
        "batch_size": 32,
        "context": 512,
        "learning_rate": 1e-4,
    }
    laptop: Mapping[str, Any] = {
        "epochs": 2,
        "batch_size": 32,
        "context": 64,
        "learning_rate": 3e-3,
        "warmup": 0.05,
        "dropout": 0.0,
    }
    fast: Mapping[str, Any] = {"epochs": 1.5, "learning_rate": 0.02, "warmup": 0.02, "dropout": 0.0}
    laptop_fast: Mapping[str, Any] = {"epochs": 0.9, "batch_size": 16}
    ignored: tuple[str, ...] = ()
    least_context = 8
    n_special = 0
    n_tables = 1
    uses_gpu = True

    @property
    def noun(self) -> str:
        """What the methods call one of its models."""
        return self.title

    def defaults_for(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the values of a `Training` that was `given` these."""
        return {**self.defaults, **self.fast} if given.get("recipe") == "fast" else self.defaults

    def at_laptop_size(self, settings: Training) -> Mapping[str, Any]:
        """Return the values that `--laptop` gives it."""
        small = {"width": 128, "vocabulary": LAPTOP_VOCABULARY, "accumulation": 1, **self.laptop}
        return small | {**self.fast, **self.laptop_fast} if settings.recipe == "fast" else small

    def check(self, settings: Training) -> None:
        """Raise a `ValueError` if the settings do not suit it."""
        if settings.config or settings.start:
            raise ValueError('config and start are for family="hub"')

    def resolve(self, settings: Training, store: Store) -> Training:
        """Return the settings with whatever must be looked up when a sweep is planned."""
        return settings

    def prepare(self, settings: Training, store: Store) -> None:
        """Store what its workers need from the driver's disk."""

    def localised(self, settings: Training, store: Store) -> Training:
        """Return the settings with the places of those files on this node."""
        return settings

    def recipe(self) -> type[Recipe]:
        """Return its network, batches, loss and optimiser. A new family returns its own."""
        from lmfmri.training.neural import RECIPES

        return RECIPES[self.name]

    def learner(
        self, settings: Training, tokens: TokenSet, store: Store, device: str, threads: int
    ) -> Learner:
        """Return a model that is ready for its first step."""
        from lmfmri.training.neural import NeuralLearner

        streams = (tokens.stream(store), tokens.validation(store))
        n_steps = settings.n_steps(tokens.n_tokens(store))
        settings = self.localised(settings, store)
        return NeuralLearner(settings, tokens.tokenizer(store), *streams, n_steps, device)

    def size(self, settings: Training) -> Size:
        tables = (settings.vocabulary + settings.context) * settings.width
        n_parameters = tables + 12 * settings.width**2 * settings.layers
        return Size.of_network(settings, n_parameters, 12 * settings.heads * settings.context)

    def operations(self, settings: Training, n_tokens: float) -> float:
        """Estimate the floating-point operations of training on a set of so many tokens."""
        table = settings.vocabulary * settings.width
        body = max(0, self.size(settings).n_parameters - self.n_tables * table)
        head = table * (SAMPLED_SHARE if settings.recipe == "fast" else 1)
        predicted = 0.15 if settings.tokens_per_sequence < settings.context else 1  # if masked
        return 6 * (body + predicted * head) * n_tokens * settings.epochs

    def seconds(self, settings: Training, n_tokens: float, store: Store, device: str) -> float:
        """Time a few steps here, and return how long one such worker would train for."""
        from lmfmri.training.timing import seconds_per_token

        alike = self.localised(settings, store).model_copy(update=_NO_MATTER_FOR_TIME)
        return seconds_per_token(alike, device) * n_tokens * settings.epochs

    def most_workers(self, settings: Training) -> int:
        """Count the workers that one training can use. Each needs a row of every slice."""
        return settings.slice_size

    def steps_per_epoch(self, settings: Training, n_tokens: int) -> int:
        steps = (n_tokens - 1) // (settings.batch_size * settings.tokens_per_sequence)
        if not steps:
            raise InputError(
                f"{settings.name}: the {settings.corpus} set has {n_tokens:,} tokens, fewer than "
                f"one batch of {settings.batch_size} x {settings.context}. Add text or lower "
                "batch_size."
            )
        return steps

    def other_entries(
        self, settings: Training, tokens: TokenSet, n_tokens: float = 0
    ) -> dict[str, float]:
        """Return what its learner stores besides checkpoints: the bytes, roughly, by key."""
        return {}

    def describe_steps(self, settings: Mapping[str, Any]) -> list[str]:
        """Return what the methods say of a step of training."""
        parts = [f"batches of {settings['batch_size']:,} × {settings['context']:,} tokens"]
        if settings["warmup"]:
            parts.append(f"warm-up over {100 * settings['warmup']:g}% of the steps")
        return [*parts, f"dropout {settings['dropout']:g}", settings["precision"]]
