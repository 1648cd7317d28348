"""The step that all networks share: add up gradients over slices and workers, clip, and update."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from lmfmri.arrays import Arrays
from lmfmri.compute import halving, resolve_device, to_device
from lmfmri.corpus.tokens import TokenStream
from lmfmri.models.shortcuts import FastProducts
from lmfmri.training import team
from lmfmri.training.lstm import LstmRecipe
from lmfmri.training.recipe import Recipe
from lmfmri.training.transformers import BertRecipe, Gpt2Recipe
from lmfmri.training.updates import FastUpdates, PaperUpdates

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

# The built-in recipes lie apart from their families, so that planning a sweep loads no PyTorch.
RECIPES: dict[str, type[Recipe]] = {"lstm": LstmRecipe, "gpt2": Gpt2Recipe, "bert": BertRecipe}
_COMPILE_FROM_STEPS = 5000  # compiling takes about a minute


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
        self._per_epoch, self._device = (
            settings.steps_per_epoch(len(stream)),
            resolve_device(device),
        )
        torch.manual_seed(settings.seed)
        self.recipe = recipe = settings.kind.recipe()(settings, tokenizer).to(self._device)
        fast = settings.recipe == "fast"
        self._updates = (
            FastUpdates(recipe, n_steps, stream) if fast else PaperUpdates(recipe, n_steps)
        )
        self._loss: Callable[[Tensor, slice], Tensor] = recipe.loss
        # Compiled dropout has draws of its own, which workers could not share.
        pays = self._device.type == "cuda" and n_steps >= _COMPILE_FROM_STEPS
        if fast and pays and not settings.dropout:
            self.compile()

    def compile(self) -> None:
        """Fuse the training pass. Whatever cannot be compiled runs as it is."""
        torch._dynamo.config.suppress_errors = True
        self._loss = torch.compile(self.recipe.loss)

    def advance(self, step: int) -> Tensor:
        settings, recipe = self._settings, self.recipe
        epoch, position = divmod(step, self._per_epoch)
        if position == 0:
            self._updates.start_epoch(epoch, self.validate)
        seed = int(np.random.SeedSequence([settings.seed, step]).generate_state(1)[0])
        self._updates.prepare(step, seed)
        batch = to_device(recipe.batch(self._stream, epoch, position), self._device)

        recipe.train()
        before = [state.clone() for state in recipe.carried_by_row()]
        loss, after = self._within_memory(lambda: self._gradients(batch, seed, before))
        self.update([loss, *after])
        _copy(after, recipe.carried_by_row())
        return loss

    def update(self, shares: Sequence[Tensor] = ()) -> None:
        """Add up the workers' gradients, and their `shares` of other things; change the weights."""
        weights, gradients = list(self.recipe.parameters()), []
        for weight in weights:  # another worker's rows may have used one that these did not
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradients.append(weight.grad)
        team.add_up([*shares, *gradients])
        torch.nn.utils.clip_grad_norm_(weights, self._settings.clip)
        for optimizer in self._updates.optimizers:
            optimizer.step()
        self.recipe.zero_grad()

    @torch.no_grad()
    def validate(self) -> float:
        def held_out_loss() -> float:
            torch.manual_seed(0)  # BERT is given the same masks every time
            with self._precision():
                return self.recipe.held_out_loss(self._validation, self._device)

        self.recipe.eval()
        return self._within_memory(held_out_loss)

    def state(self) -> Arrays:
        tensors = {f"model/{name}": value for name, value in self.recipe.state_dict().items()}
        for owner, optimizer in self._named_optimizers().items():
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"{owner}/{index}/{name}": value for name, value in moments.items()}
        return {name: value.cpu().numpy() for name, value in tensors.items()}

    def restore(self, state: Arrays) -> None:
        optimizers = self._named_optimizers()
        model, saved = {}, {owner: each.state_dict() for owner, each in optimizers.items()}
        for name, array in state.items():
            (owner, *place), value = name.split("/"), torch.from_numpy(array)
            if owner == "model":
                model[place[0]] = value
            else:
                saved[owner]["state"].setdefault(int(place[0]), {})[place[1]] = value
        self.recipe.load_state_dict(model)
        for owner, optimizer in optimizers.items():
            optimizer.load_state_dict(saved[owner])

    def export(self, folder: Path) -> None:
        self.recipe.export(folder)

    def _gradients(
        self, batch: Tensor, seed: int, before: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Take the gradients of this worker's rows, from the state that they carried `before`.

        Returns their share of the batch's loss, and the state that they carry on, with zeros for
        other workers' rows.
        """
        settings, recipe, device = self._settings, self.recipe, self._device
        recipe.zero_grad()
        _copy(before, recipe.carried_by_row())
        total = torch.zeros((), device=device)
        after = [state.new_zeros(state.shape) for state in before]
        gpus = [device] if device.type == "cuda" else []
        torch.manual_seed(seed)
        for start in range(0, len(batch), settings.slice_size):
            whole = range(start, start + settings.slice_size)
            own = team.own_rows(whole)
            for first in own[:: recipe.rows_at_once]:
                part = range(first, min(first + recipe.rows_at_once, own.stop))
                rows = slice(part.start, part.stop)
                with self._precision(), ExitStack() as draws:
                    if part.stop < own.stop:  # the next part must see the same draws
                        draws.enter_context(torch.random.fork_rng(gpus))
                    if part != whole and settings.dropout:
                        draws.enter_context(team.PartOf(whole, part, recipe.row_axis))
                    loss = self._loss(batch[rows], rows) / (len(batch) / len(part))
                loss.backward()
                total += loss.detach()
                _copy([state[rows] for state in recipe.carried_by_row()], [s[rows] for s in after])
        return total, after

    def _within_memory[T](self, work: Callable[[], T]) -> T:
        """Do the work, on half as many rows at once each time that the GPU runs out of memory."""

        def attempt(n_rows: int) -> T:
            self.recipe.rows_at_once = n_rows
            return work()

        return halving(attempt, self.recipe.rows_at_once)

    def _named_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return dict(zip(("optimizer", "second"), self._updates.optimizers, strict=False))

    @contextmanager
    def _precision(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._settings.precision == "bfloat16":
                stack.enter_context(torch.autocast(self._device.type, torch.bfloat16))
            if self._device.type == "cpu" and self._loss == self.recipe.loss:  # not compiled
                stack.enter_context(FastProducts())
            yield


def _copy(sources: list[Tensor], targets: list[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
