"""A training and its place in the store. Importing this loads no PyTorch."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lmfmri.corpus.splits import CorpusPlan
from lmfmri.corpus.tokens import TokenSet
from lmfmri.errors import InputError
from lmfmri.store import Store, make_key
from lmfmri.training.settings import TOKENIZERS, Training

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


@dataclass(frozen=True)
class Job:
    """`settings.precision` is resolved, since it changes the weights."""

    settings: Training
    corpus: CorpusPlan

    @property
    def tokens(self) -> TokenSet:
        settings = self.settings
        return TokenSet(
            self.corpus, settings.corpus, TOKENIZERS[settings.family], settings.vocabulary
        )

    @cached_property
    def key(self) -> str:
        settings = self.settings.key_fields()
        return make_key("training", settings=settings, tokens=self.tokens.tokenizer_key)

    @property
    def state_key(self) -> str:
        return f"{self.key}/state"

    @property
    def pairs_key(self) -> str:
        """Where GloVe's co-occurrence counts are."""
        return make_key("pairs", tokens=self.tokens.tokenizer_key, window=self.settings.context)

    def checkpoint_key(self, step: int) -> str:
        return make_key("checkpoint", training=self.key, step=step)

    def read_history(self, store: Store) -> History:
        key = f"{self.key}/history.json"
        return History(**store.read_json(key)) if store.has(key) else History()

    def write_history(self, store: Store, history: History) -> None:
        store.write_json(f"{self.key}/history.json", vars(history))

    def n_steps(self, store: Store) -> int:
        """Count the steps, once the tokens are stored."""
        per_epoch = steps_per_epoch(self.settings, self.tokens.n_tokens(store))
        return math.ceil(self.settings.epochs * per_epoch)


def steps_per_epoch(settings: Training, n_tokens: int) -> int:
    """GloVe's step is a whole epoch."""
    if settings.family == "glove":
        return 1
    steps = (n_tokens - 1) // (settings.batch_size * tokens_per_sequence(settings))
    if not steps:
        raise InputError(
            f"{settings.name}: the {settings.corpus} set has {n_tokens:,} tokens, fewer than one "
            f"batch of {settings.batch_size} x {settings.context}. Add text or lower batch_size."
        )
    return steps


def tokens_per_sequence(settings: Training) -> int:
    """Every transformer sequence starts with a special token, and BERT's ends with one."""
    return settings.context - 2 if settings.family == "bert" else settings.context


def checkpoint_steps(n_steps: int, n_between: int) -> list[int]:
    """Return step 0, up to `n_between` log-spaced steps, and the last."""
    between = np.geomspace(max(1, _FIRST_CHECKPOINT * n_steps), n_steps, n_between + 1)[:-1]
    return sorted({0, *np.rint(between).astype(int).tolist(), n_steps})


def decision_steps(n_steps: int) -> set[int]:
    """Return the steps at which early stopping may end a run. Each gets a checkpoint."""
    return {math.ceil(n_steps / 4), math.ceil(n_steps / 2)} - {n_steps}
