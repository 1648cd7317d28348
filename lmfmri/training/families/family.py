"""All that the rest of lmfmri knows of a family of models. What is given here suits GPT-2."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lmfmri.corpus.tokenizer import TokenizerKind
from lmfmri.errors import InputError
from lmfmri.training.learner import Learner

if TYPE_CHECKING:
    from lmfmri.corpus.tokens import TokenSet
    from lmfmri.store import Store
    from lmfmri.training.recipe import Recipe
    from lmfmri.training.settings import Training


class Size(NamedTuple):
    """Estimates, for planning. Biases and norms are left out, and features are over all layers."""

    n_parameters: int
    n_features: int
    memory_bytes: int
    checkpoint_bytes: int

    @classmethod
    def of_network(cls, settings: Training, n_parameters: int, attention_bytes: int = 0) -> Size:
        """Count weights, gradients and moments; then each token's activations in each layer."""
        tokens = settings.batch_size // settings.accumulation * settings.context
        activations = tokens * settings.layers * (80 * settings.width + attention_bytes)
        n_features = settings.width * (settings.layers + 1)
        return cls(n_parameters, n_features, 20 * n_parameters + activations, 4 * n_parameters)


class Family:
    """A kind of model to train. A subclass sets `name`, `title` and whatever else differs.

    Attributes
    ----------
    name, title : what it is called in a sweep, and in the report.
    defaults, laptop : the values of `Training` unless others are given; and under `--laptop`.
    ignored : the settings of `Training` that mean nothing to it.
    n_special : the special tokens that take up room in each sequence.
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
    ignored: tuple[str, ...] = ()
    least_context = 8
    n_special = 0
    uses_gpu = True

    @property
    def noun(self) -> str:
        """What the methods call one of its models."""
        return self.title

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
        return NeuralLearner(settings, tokens.tokenizer(store), *streams, n_steps, device)

    def size(self, settings: Training) -> Size:
        tables = (settings.vocabulary + settings.context) * settings.width
        n_parameters = tables + 12 * settings.width**2 * settings.layers
        return Size.of_network(settings, n_parameters, 12 * settings.heads * settings.context)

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
