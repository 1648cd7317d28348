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

if TYPE_CHECKING:
    from lmfmri.training.settings import Training


class Recipe(torch.nn.Module, ABC):
    """A network and how to train it. What training changes must be a parameter or a buffer."""

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.settings, self.tokenizer = settings, tokenizer
        self.ids = tokenizer.get_vocab()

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
