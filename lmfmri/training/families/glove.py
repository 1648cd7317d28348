"""GloVe. Its learner is in `lmfmri.training.glove`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lmfmri.store import Store, make_key
from lmfmri.training.families.family import Family, Size
from lmfmri.training.learner import Learner

if TYPE_CHECKING:
    from lmfmri.corpus.tokens import TokenSet
    from lmfmri.training.settings import Training

_BYTES_PER_WRITTEN_NUMBER = 12  # in GloVe's text format
_PAIR_BYTES_PER_TOKEN = 24  # the counts grow more slowly than this on a large corpus


class Glove(Family):
    """Word vectors that are fitted to counts of neighbouring words."""

    name, title, colour = "glove", "GloVe", "#E69F00"
    optimiser = "AdaGrad"
    axis_labels = ("Epoch", "Cost per pair")
    tokenizer = "word"
    defaults = {"epochs": 23, "context": 15, "learning_rate": 0.05}
    laptop = fast = {}
    ignored = (
        "layers",
        "batch_size",
        "accumulation",
        "dropout",
        "clip",
        "warmup",
        "precision",
        "recipe",
    )
    least_context = 1
    uses_gpu = False

    @property
    def noun(self) -> str:
        return "GloVe model"

    def learner(
        self, settings: Training, tokens: TokenSet, store: Store, device: str, threads: int
    ) -> Learner:
        from lmfmri.training.glove import GloveLearner

        (pairs,) = self.other_entries(settings, tokens)
        return GloveLearner.from_store(settings, tokens, store, pairs, threads)

    def size(self, settings: Training) -> Size:
        table = settings.vocabulary * settings.width
        return Size(2 * table, settings.width, 16 * table, _BYTES_PER_WRITTEN_NUMBER * table)

    def operations(self, settings: Training, n_tokens: float) -> float:
        return 12 * settings.width * 2 * n_tokens * settings.epochs  # about two pairs a token

    def seconds(self, settings: Training, n_tokens: float, store: Store, device: str) -> float:
        from lmfmri.training.glove import seconds_per_pair

        n_pairs = min(_PAIR_BYTES_PER_TOKEN * n_tokens, 4 * settings.vocabulary**2) / 12
        return seconds_per_pair(settings) * n_pairs * settings.epochs

    def most_workers(self, settings: Training) -> int:
        return 1

    def steps_per_epoch(self, settings: Training, n_tokens: int) -> int:
        return 1

    def other_entries(
        self, settings: Training, tokens: TokenSet, n_tokens: float = 0
    ) -> dict[str, float]:
        key = make_key("pairs", tokens=tokens.tokenizer_key, window=settings.context)
        return {key: min(_PAIR_BYTES_PER_TOKEN * n_tokens, 4 * settings.vocabulary**2)}

    def describe_steps(self, settings: Mapping[str, Any]) -> list[str]:
        noun = "word" if settings["context"] == 1 else "words"
        return [f"a window of {settings['context']:,} {noun} a side"]
