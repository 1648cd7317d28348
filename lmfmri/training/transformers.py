"""The recipes of GPT-2 and BERT, on the networks of `transformers`."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from lmfmri.arrays import Indices
from lmfmri.corpus.tokenizer import BERT_TOKENS, END_OF_TEXT
from lmfmri.corpus.tokens import TokenStream
from lmfmri.training.head import head_loss
from lmfmri.training.recipe import Recipe

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

_MASKED_SHARE = 0.15


class _TransformerRecipe(Recipe):
    """Shuffled sequences, packed without padding; AdamW with linear decay."""

    network: Any
    special_tokens: dict[str, str]

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), weight_decay=0.01, fused=True)

    def decay(self, progress: float) -> float:
        return 1 - progress

    def batch(self, stream: TokenStream, epoch: int, position: int) -> Indices:
        size, length = self.settings.batch_size, self.settings.tokens_per_sequence
        chosen = _order(self.settings.seed, epoch, len(stream) // length)[position * size :][:size]
        return np.stack([stream.read(index * length, length) for index in chosen])

    def held_out_loss(self, stream: TokenStream, device: torch.device) -> float:
        length = min(self.settings.tokens_per_sequence, len(stream))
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
def _order(seed: int, epoch: int, n_sequences: int) -> Indices:
    return np.random.default_rng([seed, epoch]).permutation(n_sequences)


class Gpt2Recipe(_TransformerRecipe):
    """GPT-2's recipe.

    Each sequence follows the start token, as each window does when the model is scored.
    """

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


class BertRecipe(_TransformerRecipe):
    """15% of each sequence becomes the mask token, and there is no next-sentence task."""

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        from transformers import BertConfig, BertForMaskedLM

        super().__init__(settings, tokenizer)
        self.special_tokens = {f"{name}_token": token for name, token in BERT_TOKENS.items()}
        sizes: dict[str, Any] = {
            "vocab_size": len(self.ids),
            "max_position_embeddings": settings.context,
            "hidden_size": settings.width,
            "intermediate_size": 4 * settings.width,
            "num_hidden_layers": settings.layers,
            "num_attention_heads": settings.heads,
            "hidden_dropout_prob": settings.dropout,
            "attention_probs_dropout_prob": settings.dropout,
            # BERT's 0.02 suits a width of 768. A narrow model that starts so small learns only
            # word frequencies.
            "initializer_range": 0.02 * (768 / settings.width) ** 0.5,
            "pad_token_id": self.ids[BERT_TOKENS["pad"]],
        }
        self.network = BertForMaskedLM(BertConfig(**sizes))

    def mask(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the network's input, the (sequences, masks) positions hidden, and their ids."""
        n_masks = max(1, round(_MASKED_SHARE * ids.shape[1]))
        at = 1 + torch.rand(ids.shape, device=ids.device).topk(n_masks, dim=1).indices
        first, last = (self._column(ids, BERT_TOKENS[name]) for name in ("cls", "sep"))
        inputs = torch.hstack([first, ids, last])
        return inputs.scatter(1, at, self.ids[BERT_TOKENS["mask"]]), at, inputs.gather(1, at)

    def loss(self, ids: Tensor, rows: slice) -> Tensor:
        inputs, at, targets = self.mask(ids)
        bert, head = self.network.bert, self.network.cls.predictions
        *earlier, last = bert.encoder.layer
        states = bert.embeddings(inputs)
        for layer in earlier:
            states = self._layer(layer, states, states)
        # Only the masked positions of the last layer reach the loss, so no others are computed.
        states = self._layer(last, states.take_along_dim(at[..., None], dim=1), states)
        hidden, decoder = head.transform(states).flatten(0, 1), head.decoder
        return head_loss(hidden, decoder.weight, decoder.bias, targets.flatten())

    def _layer(self, layer: Any, wanted: Tensor, states: Tensor) -> Tensor:
        """Return a layer's output at the `wanted` rows of its input `states`."""
        own = layer.attention.self
        parts = (own.query(wanted), own.key(states), own.value(states))
        query, key, value = (
            p.unflatten(2, (self.settings.heads, -1)).transpose(1, 2) for p in parts
        )
        dropout = self.settings.dropout if self.training else 0.0
        mixed = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, dropout_p=dropout
        )
        attended = layer.attention.output(mixed.transpose(1, 2).flatten(2), wanted)
        output: Tensor = layer.output(layer.intermediate(attended), attended)
        return output
