"""How gradients change the weights: as the family's paper has it, or by the fast recipe."""

import math
from collections.abc import Callable

import torch

from lmfmri.corpus.tokens import TokenStream
from lmfmri.training.muon import Muon
from lmfmri.training.recipe import Recipe
from lmfmri.training.sampled import Sampler

_DECAY_SHARE = 0.5  # of the steps, at the end
_ADAM_RATE = 0.3  # as a share of Muon's, at this width
_ADAM_WIDTH = 128


class PaperUpdates:
    """The family's own optimiser and schedule, on the loss over the whole vocabulary."""

    def __init__(self, recipe: Recipe, n_steps: int) -> None:
        self._recipe, self._n_steps = recipe, n_steps
        self.optimizers = self._make_optimizers()

    def prepare(self, step: int, seed: int) -> None:
        """Set what depends on the step."""
        settings = self._recipe.settings
        warm = min(1.0, (step + 1) / max(1, math.ceil(settings.warmup * self._n_steps)))
        rate = settings.learning_rate * warm * self._decay(step / self._n_steps)
        for group in (group for each in self.optimizers for group in each.param_groups):
            group["lr"] = rate * group.get("share", 1)

    def start_epoch(self, epoch: int, validate: Callable[[], float]) -> None:
        self._recipe.start_epoch(epoch, validate)

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self._recipe.make_optimizer()]

    def _decay(self, progress: float) -> float:
        return self._recipe.decay(progress)


class FastUpdates(PaperUpdates):
    """Muon and AdamW, at a rate that is steady and then falls, on a sampled vocabulary."""

    def __init__(self, recipe: Recipe, n_steps: int, stream: TokenStream) -> None:
        super().__init__(recipe, n_steps)
        table = recipe.vocabulary_layer.weight
        self._sampler = Sampler(stream, len(table), table.device)

    def prepare(self, step: int, seed: int) -> None:
        super().prepare(step, seed)
        bias = self._recipe.vocabulary_layer.bias
        # Not earlier, so that the untrained twin knows nothing of the text.
        if step == 0 and bias is not None and not self._recipe.settings.start:
            bias.data.copy_(torch.from_numpy(self._sampler.frequencies).log())
        if self._sampler.n_drawn < len(self._sampler.chances):
            self._recipe.rivals = self._sampler.draw(seed)

    def start_epoch(self, epoch: int, validate: Callable[[], float]) -> None:
        for state in self._recipe.carried_by_row():
            state.zero_()

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        recipe, settings = self._recipe, self._recipe.settings
        tables = [m for m in recipe.modules() if isinstance(m, torch.nn.Embedding)]
        looked_up = {each.weight for each in [*tables, recipe.vocabulary_layer]}
        matrices, others = list[torch.Tensor](), list[torch.Tensor]()
        for weight in recipe.parameters():
            is_hidden = weight.ndim > 1 and min(weight.shape[-2:]) > 1 and weight not in looked_up
            (matrices if is_hidden else others).append(weight)
        share = _ADAM_RATE * (_ADAM_WIDTH / settings.width) ** 0.5
        return [
            Muon(matrices, getattr(torch, settings.precision)),
            torch.optim.AdamW(
                [{"params": others, "share": share}], betas=(0.9, 0.99), weight_decay=0, fused=True
            ),
        ]

    def _decay(self, progress: float) -> float:
        return min(1.0, (1 - progress) / _DECAY_SHARE)
