"""The step that LSTM, GPT-2 and BERT share: accumulate, clip, update on a schedule."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from tokenizers import Tokenizer

from lmfmri.arrays import Arrays
from lmfmri.compute import resolve_device
from lmfmri.corpus.tokens import TokenStream
from lmfmri.models.shortcuts import FastProducts
from lmfmri.training.lstm import LstmRecipe
from lmfmri.training.recipe import Recipe
from lmfmri.training.transformers import BertRecipe, Gpt2Recipe

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

# The built-in recipes lie apart from their families, so that planning a sweep loads no PyTorch.
RECIPES: dict[str, type[Recipe]] = {"lstm": LstmRecipe, "gpt2": Gpt2Recipe, "bert": BertRecipe}


class NeuralLearner:
    """A network in training. Its draws and data follow from seed and step, so a resume repeats."""

    def __init__(
        self,
        settings: Training,
        tokenizer: Tokenizer,
        stream: TokenStream,
        validation: TokenStream,
        n_steps: int,
        device: str = "auto",
    ) -> None:
        self._settings, self._stream, self._validation = settings, stream, validation
        self._n_steps, self._per_epoch = n_steps, settings.steps_per_epoch(len(stream))
        self._device = resolve_device(device)
        torch.manual_seed(settings.seed)
        self.recipe = settings.kind.recipe()(settings, tokenizer).to(self._device)
        self._optimizer = self.recipe.make_optimizer()

    def advance(self, step: int) -> float:
        settings, recipe = self._settings, self.recipe
        epoch, position = divmod(step, self._per_epoch)
        if position == 0:
            recipe.start_epoch(epoch, self.validate)
        warm = min(1.0, (step + 1) / max(1, math.ceil(settings.warmup * self._n_steps)))
        for group in self._optimizer.param_groups:
            group["lr"] = settings.learning_rate * warm * recipe.decay(step / self._n_steps)

        batch = torch.from_numpy(recipe.batch(self._stream, epoch, position)).to(self._device)
        torch.manual_seed(int(np.random.SeedSequence([settings.seed, step]).generate_state(1)[0]))
        recipe.train()
        total, size = torch.zeros((), device=self._device), len(batch) // settings.accumulation
        for start in range(0, len(batch), size):
            rows = slice(start, start + size)
            with self._precision():
                loss = recipe.loss(batch[rows], rows) / settings.accumulation
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(recipe.parameters(), settings.clip)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return float(total)

    @torch.no_grad()
    def validate(self) -> float:
        self.recipe.eval()
        torch.manual_seed(0)  # BERT is given the same masks every time
        with self._precision():
            return self.recipe.held_out_loss(self._validation, self._device)

    def state(self) -> Arrays:
        tensors = {f"model/{name}": value for name, value in self.recipe.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        return {name: value.cpu().numpy() for name, value in tensors.items()}

    def restore(self, state: Arrays) -> None:
        model, optimizer = {}, self._optimizer.state_dict()
        for name, value in state.items():
            owner, *place = name.split("/")
            if owner == "model":
                model[place[0]] = torch.from_numpy(value)
            else:
                optimizer["state"].setdefault(int(place[0]), {})[place[1]] = torch.from_numpy(value)
        self.recipe.load_state_dict(model)
        self._optimizer.load_state_dict(optimizer)

    def export(self, folder: Path) -> None:
        self.recipe.export(folder)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        mixed = self._settings.precision == "bfloat16"
        with torch.autocast(self._device.type, torch.bfloat16, enabled=mixed), FastProducts():
            yield
