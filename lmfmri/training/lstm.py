"""The LSTM's recipe: truncated backpropagation along parallel streams of text, with plain SGD."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor

from lmfmri.arrays import Indices
from lmfmri.corpus.tokens import TokenStream
from lmfmri.models.lstm import LstmNetwork
from lmfmri.training.recipe import Recipe

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

# The paper halves the rate after these of its 23 epochs; other lengths keep the proportions.
_HALVINGS = [epoch / 23 for epoch in (5, 10, 15, 20, 21)]
_VALIDATION_STREAM_TOKENS = 1000


class LstmRecipe(Recipe):
    """The LSTM's recipe, which carries each stream's state from batch to batch."""

    row_axis = 1
    carried: Tensor
    best_loss: Tensor
    stalls: Tensor

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        super().__init__(settings, tokenizer)
        self.network = LstmNetwork(len(self.ids), settings.width, settings.layers, settings.dropout)
        if settings.recipe == "fast":
            self.network.head.weight = self.network.embedding.weight
        self.register_buffer("carried", self.network.zero_state(settings.batch_size))
        self.register_buffer("best_loss", torch.tensor(math.inf, dtype=torch.float64))
        self.register_buffer("stalls", torch.tensor(0))

    @property
    def vocabulary_layer(self) -> torch.nn.Linear:
        return self.network.head

    def carried_by_row(self) -> list[Tensor]:
        return [self.carried.movedim(2, 0)]

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters())

    def decay(self, progress: float) -> float:
        return 0.5 ** (sum(progress >= at for at in _HALVINGS) + 2 * int(self.stalls))

    def start_epoch(self, epoch: int, validate: Callable[[], float]) -> None:
        """Reset the state, and quarter the rate if the last epoch did not improve on the best."""
        self.carried.zero_()
        if epoch:
            loss = validate()
            self.stalls += loss >= self.best_loss
            self.best_loss.clamp_(max=loss)

    def batch(self, stream: TokenStream, epoch: int, position: int) -> Indices:
        size, length = self.settings.batch_size, self.settings.context
        starts = (len(stream) - 1) // size * np.arange(size) + position * length
        return np.stack([stream.read(start, length + 1) for start in starts.tolist()])

    def loss(self, ids: Tensor, rows: slice) -> Tensor:
        return self._loss(ids, self.carried[:, :, rows])

    def held_out_loss(self, stream: TokenStream, device: torch.device) -> float:
        n_streams = min(self.settings.batch_size, max(1, len(stream) // _VALIDATION_STREAM_TOKENS))
        ids = torch.from_numpy(stream.read(0, len(stream) // n_streams * n_streams))
        ids = ids.view(n_streams, -1).to(device)
        state, length = self.network.zero_state(n_streams), self.settings.context
        chunks = (ids[:, at : at + length + 1] for at in range(0, ids.shape[1] - 1, length))
        total = sum(self._loss(chunk, state) * (chunk.shape[1] - 1) for chunk in chunks)
        return float(total) / (ids.shape[1] - 1)

    def export(self, folder: Path) -> None:
        weights = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        save_file(weights, folder / "model.safetensors")
        self.tokenizer.save(str(folder / "tokenizer.json"))

    def _loss(self, ids: Tensor, state: Tensor) -> Tensor:
        return self.predict(self.network(ids.T[:-1], state)[-1], ids.T[1:])
