"""What the training loop needs of a model in training."""

from pathlib import Path
from typing import Protocol

from lmfmri.arrays import Arrays


class Learner(Protocol):
    """A model in training. Step `n` depends only on `n` and on what `state` returns."""

    def advance(self, step: int) -> float:
        """Take the step after `step` earlier ones, and return its loss."""

    def validate(self) -> float:
        """Return the loss on the validation text, changing nothing."""

    def state(self) -> Arrays: ...

    def restore(self, state: Arrays) -> None: ...

    def export(self, folder: Path) -> None:
        """Write the files from which the model can be loaded."""
