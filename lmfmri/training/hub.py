"""The recipe of any causal or masked Hugging Face network."""

from typing import TYPE_CHECKING, Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import cross_entropy

from lmfmri.errors import InputError
from lmfmri.models.networks import (
    count_positions,
    is_masked,
    load_network,
    probe,
    read_tokenizer,
    special_ids,
)
from lmfmri.training.architectures import build, trained_config
from lmfmri.training.transformers import TransformerRecipe

if TYPE_CHECKING:
    from lmfmri.training.settings import Training


class HubRecipe(TransformerRecipe):
    """GPT-2's recipe for a causal network, and BERT's for a masked one."""

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        super().__init__(settings, tokenizer)
        assert settings.origin
        folder, config = settings.origin.folder, trained_config(settings, len(self.ids), self.ids)
        self._masked, self._published = is_masked(config), None
        if settings.start:
            self.network = load_network(folder, None, "float32", config)[0]
            self._published = read_tokenizer(folder)
            self.prefix, self.suffix = special_ids(self._published, causal=not self._masked)
            self.mask_id = self._published.mask_token_id
        else:
            self.network = build(config)
        self.network.eval()
        behaviour = probe(self.network, len(self.ids), 0, count_positions(self.network))
        if not (self._masked or behaviour.causal):
            raise InputError(f"{config.model_type} sees later tokens, so it cannot learn them.")
        self._has_plain_head = self._check_head()

    def loss(self, ids: Tensor, rows: slice) -> Tensor:
        inputs, at, targets = (
            self.mask(ids, rows) if self._masked else (self.shifted(ids), None, ids)
        )
        found = self._hidden(inputs) if self._has_plain_head else self._logits(inputs)
        if at is not None:
            found = found.take_along_dim(at[..., None], dim=1)
        if self._has_plain_head:
            return self.predict(found, targets)
        return cross_entropy(found.flatten(0, 1).float(), targets.flatten())

    def _logits(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(input_ids=inputs).logits
        return logits

    def _hidden(self, inputs: Tensor) -> Tensor:
        """Return the vocabulary layer's input, and let that layer compute one position only."""
        taken = []

        def take(layer: Any, args: tuple[Tensor, ...]) -> Tensor:
            taken.append(args[0])
            return args[0][:1, :1]

        with self.vocabulary_layer.register_forward_pre_hook(take):
            self.network(input_ids=inputs)
        return taken[0]

    @torch.no_grad()
    def _check_head(self) -> bool:
        """Whether the logits are the vocabulary layer's output. Some networks scale or cap it."""
        inputs, outputs = torch.arange(8)[None] + len(self.ids) // 2, []

        def mark(layer: Any, args: Any, output: Tensor) -> Tensor:
            outputs.append(1000 * output)
            return outputs[0].clone()

        with self.vocabulary_layer.register_forward_hook(mark):
            logits = self._logits(inputs)
        is_linear = type(self.vocabulary_layer) is torch.nn.Linear
        return is_linear and len(outputs) == 1 and torch.equal(logits, outputs[0])

    def _wrapped_tokenizer(self) -> Any:
        return self._published or super()._wrapped_tokenizer()
