"""The recipes of GPT-2 and BERT, on the networks of `transformers`."""

from collections.abc import Sequence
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
from lmfmri.training.recipe import Recipe

if TYPE_CHECKING:
    from lmfmri.training.settings import Training

_MASKED_SHARE = 0.15
_FAST_MASKED_SHARE = 0.4  # in training only, so that both recipes are validated alike


class TransformerRecipe(Recipe):
    """Shuffled sequences, packed without padding; AdamW with linear decay.

    Attributes
    ----------
    prefix, suffix : the ids around each sequence, as they are when the model is scored.
    mask_id : what hides a token, in a masked model.
    """

    network: Any

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        super().__init__(settings, tokenizer)
        self.prefix: Sequence[int]
        self.suffix: Sequence[int] = []
        if settings.tokenizer == "wordpiece":
            self.special_tokens = {f"{name}_token": token for name, token in BERT_TOKENS.items()}
            first, last, self.mask_id = (self.ids[BERT_TOKENS[n]] for n in ("cls", "sep", "mask"))
            self.prefix, self.suffix = [first], [last]
        elif settings.tokenizer == "bpe":
            self.special_tokens = {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT}
            self.prefix = [self.ids[END_OF_TEXT]]

    @property
    def vocabulary_layer(self) -> torch.nn.Linear:
        layer: torch.nn.Linear = self.network.get_output_embeddings()
        return layer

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
        batches = ids.to(device).split(self.rows_at_once)
        return float(sum(self.loss(b, slice(None)) * len(b) for b in batches)) / len(ids)

    def export(self, folder: Path) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        self.network.save_pretrained(folder)
        self._wrapped_tokenizer().save_pretrained(folder)

    def shifted(self, ids: Tensor) -> Tensor:
        """Return a causal network's input, whose position n is to predict token n."""
        return self._framed(ids)[:, :-1]

    def mask(self, ids: Tensor, rows: slice = slice(None)) -> tuple[Tensor, Tensor, Tensor]:
        """Return a masked network's input, the (sequences, masks) positions hidden, and their ids.

        A row gets the same masks however its slice of the batch is shared out.
        """
        settings = self.settings
        share = _FAST_MASKED_SHARE if self.training and settings.recipe == "fast" else _MASKED_SHARE
        n_rows = len(ids) if rows.start is None else settings.slice_size
        draws = torch.rand(n_rows, ids.shape[1], device=ids.device)
        draws = draws[(rows.start or 0) % n_rows :][: len(ids)]
        at = len(self.prefix) + draws.topk(max(1, round(share * ids.shape[1])), dim=1).indices
        inputs = self._framed(ids)
        return inputs.scatter(1, at, self.mask_id), at, inputs.gather(1, at)

    def _framed(self, ids: Tensor) -> Tensor:
        before = [ids.new_full((len(ids), 1), each) for each in self.prefix]
        after = [ids.new_full((len(ids), 1), each) for each in self.suffix]
        return torch.hstack([*before, ids, *after])

    def _wrapped_tokenizer(self) -> Any:
        import transformers

        wrapper: Any = transformers.PreTrainedTokenizerFast
        return wrapper(
            tokenizer_object=self.tokenizer,
            model_max_length=self.settings.context,
            **self.special_tokens,
        )


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, n_sequences: int) -> Indices:
    return np.random.default_rng([seed, epoch]).permutation(n_sequences)


class Gpt2Recipe(TransformerRecipe):
    """GPT-2's recipe."""

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__(settings, tokenizer)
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
        states = self.network.transformer(self.shifted(ids), use_cache=False)
        return self.predict(states.last_hidden_state, ids)


class BertRecipe(TransformerRecipe):
    """A share of each sequence becomes the mask token, and there is no next-sentence task."""

    def __init__(self, settings: Training, tokenizer: Tokenizer) -> None:
        from transformers import BertConfig, BertForMaskedLM

        super().__init__(settings, tokenizer)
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

    def loss(self, ids: Tensor, rows: slice) -> Tensor:
        inputs, at, targets = self.mask(ids, rows)
        bert, head = self.network.bert, self.network.cls.predictions
        *earlier, last = bert.encoder.layer
        states = bert.embeddings(inputs)
        for layer in earlier:
            states = self._layer(layer, states, states)
        # Only the masked positions of the last layer reach the loss, so no others are computed.
        states = self._layer(last, states.take_along_dim(at[..., None], dim=1), states)
        return self.predict(head.transform(states), targets)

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
