"""Causal and masked Hugging Face models."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers.models.auto import modeling_auto

from lmfmri.compute import resolve_device
from lmfmri.data.story import Story
from lmfmri.errors import InputError
from lmfmri.models.interface import Context, Layer, Loss, Prediction
from lmfmri.models.shortcuts import FastProducts, WantedOnly
from lmfmri.models.windows import (
    Indices,
    Window,
    batch_windows,
    count_marked,
    plan_windows,
    pooling_matrix,
)

_MAX_LOSS_WINDOW = 1024
# A masked loss hides every seventh token in turn: about the 15% of training, and each one once.
_MASK_PERIOD = 7


class Transformer:
    """A model folder's network and tokenizer. With `untrained_seed` its weights are drawn anew."""

    def __init__(
        self,
        folder: Path,
        device: str = "auto",
        untrained_seed: int | None = None,
        precision: str = "float32",
    ) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.device = resolve_device(device)
        self.batch_tokens = 2048 if self.device.type == "cpu" else 16384
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False
        )
        if not self.tokenizer.is_fast:
            raise InputError(f"The tokenizer in {folder} gives no character offsets.")
        network, self._has_head = _load_network(folder, untrained_seed, precision)
        self.network = network.to(self.device).eval()
        self.causal = not _is_masked(network.config) and self._ignores_later_tokens()
        self._prefix, self._suffix = self._special_tokens()

    @torch.inference_mode()
    def layers(self, story: Story, context: Context) -> list[Layer]:
        ids, offsets = self._encode(story.text)
        pooling = pooling_matrix(story, offsets, context.pooling)
        windows = plan_windows(
            np.maximum.accumulate(offsets[:, 0]).searchsorted(story.sentence_ends),
            self._capacity(context.tokens),
            causal=self.causal,
            earlier_sentences=context.sentences,
        )
        layers: list[Layer] = []
        for batch in batch_windows(windows, self.batch_tokens):
            inputs, attention, kept = self._pack(ids, batch)
            with WantedOnly(kept, self._n_attentions):
                states = self.network.base_model(
                    input_ids=inputs, attention_mask=attention, output_hidden_states=True
                ).hidden_states
            weights = pooling[:, np.concatenate([np.arange(w.keep, w.end) for w in batch])].tocsr()
            rows = np.flatnonzero(np.diff(weights.indptr))
            layers = layers or [np.zeros((len(story.spans), s.shape[-1]), "f4") for s in states]
            for layer, state in zip(layers, states, strict=True):
                layer[rows] += weights[rows] @ state[kept].float().cpu().numpy()
        return layers

    def n_unknown(self, story: Story) -> int:
        ids, offsets = self._encode(story.text)
        return count_marked(story, offsets, ids == self.tokenizer.unk_token_id)

    @torch.inference_mode()
    def loss(self, texts: Sequence[str]) -> Loss | None:
        can_predict = self._prefix if self.causal else self.tokenizer.mask_token_id is not None
        if not self._has_head or not can_predict:
            return None
        pieces = [self._encode(text)[0] for text in texts]
        ids, nats = np.concatenate(pieces), 0.0
        for batch in batch_windows(self._scoring_windows(pieces), self.batch_tokens):
            inputs, attention, kept = self._pack(ids, batch)
            for logits, at in self._guesses(inputs, attention, kept):
                nats += float(cross_entropy(logits, inputs[at], reduction="sum"))
        return Loss(nats, len(ids), sum(len(text.encode()) for text in texts), not self.causal)

    @torch.inference_mode()
    def predict(self, sentences: Sequence[str]) -> list[Prediction] | None:
        if not (self.causal and self._has_head and self._prefix):
            return None
        encoded = [self._encode(sentence) for sentence in sentences]
        # One more token, whose own cost is not used, makes the model say what follows the last.
        pieces = [np.append(ids, self._prefix) for ids, _ in encoded]
        ids = np.concatenate(pieces)
        found = np.empty((3, len(ids)))
        for batch in batch_windows(self._scoring_windows(pieces), self.batch_tokens // 4):
            inputs, attention, kept = self._pack(ids, batch)
            ((logits, _),) = self._guesses(inputs, attention, kept)
            log_p = logits.log_softmax(dim=1)
            own = log_p.gather(1, inputs[kept][:, None])
            classes = log_p.exp_()[:, : self._word_starts.shape[1]] @ self._word_starts.T
            at = np.concatenate([np.arange(window.keep, window.end) for window in batch])
            found[:, at] = -torch.hstack([own, classes.log()]).T.cpu().numpy()
        found[0, ids == self.tokenizer.unk_token_id] = np.nan

        opens, predictions = self._word_starts[0].cpu().numpy(), []
        by_sentence = np.split(found, np.cumsum([len(piece) for piece in pieces])[:-1], axis=1)
        for (_, offsets), piece, (nats, boundary, inside) in zip(
            encoded, pieces, by_sentence, strict=True
        ):
            if not opens[piece[0]]:  # this tokenizer does not mark a text's first word
                boundary[0] = inside[0]
            predictions.append(Prediction(offsets[:, 0], nats[:-1], boundary))
        return predictions

    @cached_property
    def _word_starts(self) -> Tensor:
        """Return (2, vocabulary): the tokens that start a word, and the rest. Both have the end.

        A tokenizer that marks the ends of words needs no correction, so all its tokens count.
        """
        size = min(len(self.tokenizer), len(self.network.get_output_embeddings().weight))
        tokens = [token or "" for token in self.tokenizer.convert_ids_to_tokens(range(size))]
        starts = torch.tensor([token.startswith(("Ġ", "▁")) for token in tokens])
        if not starts.any():
            starts = torch.tensor([not token.startswith("##") for token in tokens])
        classes = torch.stack([starts, ~starts])
        if self.tokenizer.eos_token_id is not None:
            classes[:, self.tokenizer.eos_token_id] = True
        return classes.to(self.device, torch.float32)

    def _scoring_windows(self, pieces: list[Indices]) -> list[Window]:
        """Cover texts that lie end to end, with no window across two of them."""
        capacity, windows, start = self._capacity(_MAX_LOSS_WINDOW), [], 0
        for size in map(len, pieces):
            if self.causal:
                spans = plan_windows(
                    np.array([size]), capacity, causal=True, earlier_sentences=None
                )
            else:
                spans = [Window(n, n, min(n + capacity, size)) for n in range(0, size, capacity)]
            windows += [Window(*(start + edge for edge in span)) for span in spans]
            start += size
        return windows

    def _guesses(
        self, inputs: Tensor, attention: Tensor, kept: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield logits, and the positions whose tokens they predict, until `kept` is covered."""
        if self.causal:
            yield self._logits(inputs[:, :-1], attention[:, :-1], kept[:, 1:]), kept
            return
        turn = torch.arange(inputs.shape[1], device=self.device) % _MASK_PERIOD
        for hidden in (kept & (turn == n) for n in range(min(_MASK_PERIOD, len(turn)))):
            masked = inputs.masked_fill(hidden, self.tokenizer.mask_token_id)
            yield self._logits(masked, attention, hidden), hidden

    def _logits(self, inputs: Tensor, attention: Tensor, at: Tensor) -> Tensor:
        """Apply the vocabulary layer only where it is needed."""
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, args: args[0][at][None]), FastProducts():
            logits: Tensor = self.network(input_ids=inputs, attention_mask=attention).logits
        # A few models use their vocabulary layer's weights without calling it.
        return (logits[at] if logits.shape[:2] == at.shape else logits[0]).float()

    def _encode(self, text: str) -> tuple[Indices, Indices]:
        encoded = self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )
        ids, offsets = (
            np.array(encoded[n], dtype=np.int64) for n in ("input_ids", "offset_mapping")
        )
        return ids, offsets

    def _pack(self, ids: Indices, batch: list[Window]) -> tuple[Tensor, Tensor, Tensor]:
        """Return ids, attention mask and kept positions. Padding on the right moves no position."""
        rows = [[*self._prefix, *ids[w.begin : w.end].tolist(), *self._suffix] for w in batch]
        inputs = torch.full((len(rows), max(map(len, rows))), self.tokenizer.pad_token_id or 0)
        attention, kept = torch.zeros_like(inputs), torch.zeros_like(inputs, dtype=torch.bool)
        for index, (row, window) in enumerate(zip(rows, batch, strict=True)):
            inputs[index, : len(row)] = torch.tensor(row)
            attention[index, : len(row)] = 1
            shift = len(self._prefix) - window.begin
            kept[index, window.keep + shift : window.end + shift] = True
        return inputs.to(self.device), attention.to(self.device), kept.to(self.device)

    @property
    def positions(self) -> int | None:
        """The most tokens that the network takes, if it has a limit. Tokenizers overstate it."""
        config = self.network.config.get_text_config()
        if not (positions := getattr(config, "max_position_embeddings", None)):
            return None
        table = getattr(self.network.base_model, "embeddings", None)
        reserved = getattr(getattr(table, "position_embeddings", None), "padding_idx", None)
        # RoBERTa and its kin count positions from past the padding id.
        return int(positions if reserved is None else positions - reserved - 1)

    def _capacity(self, limit: int) -> int:
        """Count the text tokens that fit in a window."""
        return min(self.positions or limit, limit) - len(self._prefix) - len(self._suffix)

    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """Return the ids that go before and after a window's text."""
        if self.causal:
            names = ("bos_token_id", "eos_token_id", "cls_token_id")
            return [i for name in names if (i := getattr(self.tokenizer, name)) is not None][:1], []
        sample = self.tokenizer("a", return_special_tokens_mask=True)
        text = np.flatnonzero(np.array(sample["special_tokens_mask"]) == 0)
        return sample["input_ids"][: text[0]], sample["input_ids"][text[-1] + 1 :]

    @cached_property
    def _n_attentions(self) -> int:
        """Return the depth if `WantedOnly` changes nothing here, and else a count never reached."""
        depth = getattr(self.network.config.get_text_config(), "num_hidden_layers", -1)
        ids = len(self.tokenizer) // 2 + torch.arange(5, device=self.device)[None]
        wanted = ids == ids[0, 3]
        whole = self.network.base_model(input_ids=ids)[0][wanted]
        with WantedOnly(wanted, depth):
            part = self.network.base_model(input_ids=ids)[0][wanted]
        return depth if (whole - part).abs().max() <= 1e-5 * whole.abs().max() else -1

    @torch.inference_mode()
    def _ignores_later_tokens(self) -> bool:
        """Try it, since some models that are listed as causal attend both ways."""
        last = len(self.tokenizer) // 2
        inputs = [torch.tensor([[last, last, n]], device=self.device) for n in (last, last + 1)]
        a, b = (self.network.base_model(input_ids=ids)[0][0, :2] for ids in inputs)
        return bool((a - b).abs().max() <= 1e-4 * a.abs().max())


def _is_masked(config: Any) -> bool:
    listed = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return listed and not getattr(config, "is_decoder", False)


def _load_network(folder: Path, untrained_seed: int | None, precision: str) -> tuple[Any, bool]:
    """Return the network, and whether it has the weights to predict tokens."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    masked = _is_masked(config)
    causal = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if config.is_encoder_decoder or not (masked or causal):
        raise InputError(f"{config.model_type} is neither a causal nor a masked language model.")
    loader: Any = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    config.use_cache = False
    if getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"  # the same function, in one kernel
    options = {"dtype": getattr(torch, precision), "trust_remote_code": False}
    if untrained_seed is not None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(untrained_seed)
            return loader.from_config(config, **options), True
    network, report = loader.from_pretrained(
        folder, config=config, use_safetensors=True, output_loading_info=True, **options
    )
    missing = sorted(report["missing_keys"])
    if body := [name for name in missing if name.startswith(network.base_model_prefix + ".")]:
        raise InputError(f"The weights in {folder} lack {body[0]} and {len(body) - 1} more.")
    return network, not missing
