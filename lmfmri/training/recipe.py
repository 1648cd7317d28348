"""What differs between the neural families: network, batches, loss, optimiser and files."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from tokenizers import Tokenizer
from torch import Tensor

from lmfmri.arrays import Indices
from lmfmri.corpus.tokens import TokenStream
from lmfmri.training.head import head_loss
from lmfmri.training.sampled import Rivals

if TYPE_CHECKING:
    from lmfmri.training.settings import Training


class Recipe(torch.nn.Module, ABC):
    """A network and how to train it. What training changes must be a parameter or a buffer.

    Attributes
    ----------
    row_axis : the axis along which the network keeps a batch's sequences.
    rows_at_once : how many sequences fit in memory. The learner lowers it if they do not.
    rivals : the sample of the vocabulary that this step trains on, if not on all of it.
    """

    row_axis = 0
    rivals: Rivals | None = None

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.settings, self.tokenizer = settings, tokenizer
        self.ids = tokenizer.get_vocab()
        self.rows_at_once = settings.slice_size

    @property
    @abstractmethod
    def vocabulary_layer(self) -> torch.nn.Linear: ...

    def predict(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return the mean loss of `targets`, given the vocabulary layer's input for each."""
        layer = self.vocabulary_layer
        loss = self.rivals.loss if self.training and self.rivals else head_loss
        return loss(hidden.flatten(0, -2), layer.weight, layer.bias, targets.flatten())

    def carried_by_row(self) -> list[Tensor]:
        """Return views of what `loss` keeps for the next batch, each with the rows first."""
        return []

    @abstractmethod
    def make_optimizer(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def decay(self, progress: float) -> float:
        """Return the learning rate's factor when this share of the steps has been taken."""

    def start_epoch(self, epoch: int, validate: Callable[[], float]) -> None:
        """Prepare for an epoch's first step."""

    @abstractmethod
    def batch(self, stream: TokenStream, epoch: int, position: int) -> Indices:
        """Return the (sequences, tokens) ids of an epoch's step."""

    @abstractmethod
    def loss(self, ids: Tensor, rows: slice) -> Tensor:
        """Return the mean loss of `ids`, which are these rows of a batch."""

    @abstractmethod
    def held_out_loss(self, stream: TokenStream, device: torch.device) -> float: ...

    @abstractmethod
    def export(self, folder: Path) -> None: ...
