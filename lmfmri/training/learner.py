"""What the training loop needs of a model in training."""

from pathlib import Path
from typing import Protocol, SupportsFloat

from lmfmri.arrays import Arrays

SAMPLED_SHARE = 1 / 12  # of the vocabulary, in a step of the fast recipe


class Learner(Protocol):
    """A model in training. Step `n` depends only on `n` and on what `state` returns."""

    def advance(self, step: int) -> SupportsFloat:
        """Take the step after `step` earlier ones. Reading its loss waits for a GPU to finish."""

    def validate(self) -> float:
        """Return the loss on the validation text, changing nothing."""

    def state(self) -> Arrays: ...

    def restore(self, state: Arrays) -> None: ...

    def export(self, folder: Path) -> None:
        """Write the files from which the model can be loaded."""
