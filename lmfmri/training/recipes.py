"""What differs between the neural families: network, batches, loss, optimiser and files."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

from lmfmri.corpus.tokenizer import END_OF_TEXT
from lmfmri.corpus.tokens import TokenStream
from lmfmri.training.head import head_loss
from lmfmri.training.job import tokens_per_sequence
from lmfmri.training.settings import Training


class Recipe(torch.nn.Module, ABC):
    """All that training changes is a parameter or a buffer, and so is saved for resuming."""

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
    def batch(self, stream: TokenStream, epoch: int, position: int) -> NDArray[np.int64]:
        """Return the (sequences, tokens) ids of an epoch's step."""

    @abstractmethod
    def loss(self, ids: Tensor, rows: slice) -> Tensor:
        """Return the mean loss of `ids`, which are these rows of a batch."""

    @abstractmethod
    def held_out_loss(self, stream: TokenStream, device: torch.device) -> float: ...

    @abstractmethod
    def export(self, folder: Path) -> None: ...


class _TransformerRecipe(Recipe):
    """Shuffled sequences, packed without padding; AdamW with linear decay."""

    network: Any
    special_tokens: dict[str, str]

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), weight_decay=0.01, fused=True)

    def decay(self, progress: float) -> float:
        return 1 - progress

    def batch(self, stream: TokenStream, epoch: int, position: int) -> NDArray[np.int64]:
        size, length = self.settings.batch_size, tokens_per_sequence(self.settings)
        chosen = _order(self.settings.seed, epoch, len(stream) // length)[position * size :][:size]
        return np.stack([stream.read(index * length, length) for index in chosen])

    def held_out_loss(self, stream: TokenStream, device: torch.device) -> float:
        length = min(tokens_per_sequence(self.settings), len(stream))
        ids = torch.from_numpy(stream.read(0, len(stream) // length * length)).view(-1, length)
        batches = ids.to(device).split(self.settings.batch_size // self.settings.accumulation)
        return float(sum(self.loss(b, slice(None)) * len(b) for b in batches)) / len(ids)

    def export(self, folder: Path) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        self.network.save_pretrained(folder)
        wrapper: Any = transformers.PreTrainedTokenizerFast
        wrapper(
            tokenizer_object=self.tokenizer,
            model_max_length=self.settings.context,
            **self.special_tokens,
        ).save_pretrained(folder)

    def _column(self, ids: Tensor, token: str) -> Tensor:
        return ids.new_full((len(ids), 1), self.ids[token])


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, n_sequences: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(n_sequences)


class Gpt2(_TransformerRecipe):
    """Each sequence follows the start token, as each window does when the model is scored."""

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__(settings, tokenizer)
        self.special_tokens = {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT}
        config = GPT2Config(
            vocab_size=tokenizer.get_vocab_size(),
            n_positions=settings.context,
            n_embd=settings.width,
            n_layer=settings.layers,
            n_head=settings.heads,
            activation_function="gelu_pytorch_tanh",
            resid_pdrop=settings.dropout,
            embd_pdrop=settings.dropout,
            attn_pdrop=settings.dropout,
            bos_token_id=self.ids[END_OF_TEXT],
            eos_token_id=self.ids[END_OF_TEXT],
        )
        self.network = GPT2LMHeadModel(config)

    def loss(self, ids: Tensor, rows: slice) -> Tensor:
        inputs = torch.hstack([self._column(ids, END_OF_TEXT), ids[:, :-1]])
        hidden = self.network.transformer(inputs, use_cache=False).last_hidden_state
        return head_loss(hidden.flatten(0, 1), self.network.lm_head.weight, None, ids.flatten())


RECIPES: dict[str, Callable[[Training, Tokenizer], Recipe]] = {"gpt2": Gpt2}
