"""A training and its place in the store. Importing this loads no PyTorch."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lmfmri.corpus.splits import CorpusPlan
from lmfmri.corpus.tokens import TokenSet
from lmfmri.store import Store, make_key
from lmfmri.training.settings import Training

# Log-spaced checkpoints start at this share of the steps.
_FIRST_CHECKPOINT = 0.01


@dataclass
class History:
    """Losses in nats per token (for GloVe, its own cost), by step."""

    steps: list[int] = field(default_factory=list)
    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    diverged_at: int | None = None
    stopped_at: int | None = None

    @property
    def curves(self) -> dict[str, list[tuple[int, float]]]:
        losses = {"train_loss": self.train_loss, "validation_loss": self.validation_loss}
        return {name: list(zip(self.steps, each, strict=True)) for name, each in losses.items()}


@dataclass(frozen=True)
class Job:
    """One training on one corpus. Its `precision` is never "auto", as that shapes the weights."""

    settings: Training
    corpus: CorpusPlan

    @property
    def tokens(self) -> TokenSet:
        settings = self.settings
        published = settings.origin.published if settings.origin else None
        return TokenSet(
            self.corpus, settings.corpus, settings.tokenizer, settings.vocabulary, published
        )

    @cached_property
    def key(self) -> str:
        settings = self.settings.key_fields()
        return make_key("training", settings=settings, tokens=self.tokens.tokenizer_key)

    @property
    def state_key(self) -> str:
        return f"{self.key}/state"

    def checkpoint_key(self, step: int) -> str:
        return make_key("checkpoint", training=self.key, step=step)

    @property
    def _history_keys(self) -> tuple[str, str]:
        """Two copies, since only training again could restore one that is damaged."""
        return f"{self.key}/history.json", f"{self.key}/history.spare.json"

    def read_history(self, store: Store) -> History:
        key = next(filter(store.has, self._history_keys), None)
        return History(**store.read_json(key)) if key else History()

    def write_history(self, store: Store, history: History) -> None:
        for key in self._history_keys:
            store.write_json(key, vars(history))

    def n_steps(self, store: Store) -> int:
        """Count the steps, once the tokens are stored."""
        return self.settings.n_steps(self.tokens.n_tokens(store))


def checkpoint_steps(n_steps: int, n_between: int) -> list[int]:
    """Return step 0, up to `n_between` log-spaced steps, and the last."""
    between = np.geomspace(max(1, _FIRST_CHECKPOINT * n_steps), n_steps, n_between + 1)[:-1]
    return sorted({0, *np.rint(between).astype(int).tolist(), n_steps})


def decision_steps(n_steps: int) -> set[int]:
    """Return the steps at which early stopping may end a run. Each gets a checkpoint."""
    return {math.ceil(n_steps / 4), math.ceil(n_steps / 2)} - {n_steps}


def describe_divergence(step: int) -> str:
    return f"It diverged at step {step}. Lower its learning_rate."
