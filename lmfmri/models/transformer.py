"""Hugging Face models: causal ones, masked ones, and the encoders of text-to-text ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import cross_entropy

from lmfmri.arrays import Indices
from lmfmri.compute import exact_float32, halving, resolve_device
from lmfmri.data.stimulus.story import Story
from lmfmri.models.interface import Context, Layer, Loss, Prediction
from lmfmri.models.networks import (
    count_positions,
    is_masked,
    load_network,
    probe,
    read_tokenizer,
    special_ids,
)
from lmfmri.models.positions import position_effect, reference_text, rotations
from lmfmri.models.shortcuts import FastProducts, WantedOnly
from lmfmri.models.windows import Window, batch_windows, count_marked, plan_windows, pooling_matrix

_MAX_LOSS_WINDOW = 1024
_MOST_LOGITS = 2**28  # a gigabyte, in a batch of more than one window
# A masked loss hides every seventh token in turn: about the 15% of training, and each one once.
_MASK_PERIOD = 7


def _reading[**P, T](
    method: Callable[Concatenate[Transformer, P], T],
) -> Callable[Concatenate[Transformer, P], T]:
    """Run a method exactly and without gradients, in smaller batches if a GPU's memory runs out."""

    def read(model: Transformer, /, *args: P.args, **options: P.kwargs) -> T:
        def attempt(n_tokens: int) -> T:
            model.batch_tokens = n_tokens
            return method(model, *args, **options)

        with torch.inference_mode(), exact_float32():
            return halving(attempt, model.batch_tokens)

    return read


class Transformer:
    """A network and its tokenizer. `has_head` says whether it has the weights to predict tokens."""

    def __init__(self, network: Any, tokenizer: Any, *, has_head: bool) -> None:
        self.network, self.tokenizer, self._has_head = network, tokenizer, has_head
        self.device = network.device
        self.batch_tokens = 2048 if self.device.type == "cpu" else 16384
        self.positions = count_positions(network)
        self._pad_id = self.tokenizer.pad_token_id or 0
        self._behaviour = probe(self.network, len(self.tokenizer), self._pad_id, self.positions)
        self.causal = self._behaviour.causal
        self._prefix, self._suffix = special_ids(tokenizer, causal=self.causal)
        self._position_effects: dict[int, list[Layer]] = {}  # by the window's capacity

    @classmethod
    def load(
        cls,
        folder: Path,
        device: str = "auto",
        untrained_seed: int | None = None,
        precision: str = "float32",
    ) -> Self:
        """Read a model's folder. With `untrained_seed`, its weights are drawn anew."""
        tokenizer = read_tokenizer(folder)
        network, has_head = load_network(folder, untrained_seed, precision)
        return cls(network.to(resolve_device(device)).eval(), tokenizer, has_head=has_head)

    @classmethod
    def of_network(cls, network: Any, tokenizer: Any) -> Self:
        """Take a network that is in memory. Of an encoder-decoder model, that is the encoder."""
        if network.config.is_encoder_decoder:
            return cls(network.get_encoder(), tokenizer, has_head=False)
        return cls(network, tokenizer, has_head=network.get_output_embeddings() is not None)

    @_reading
    def sample_states(self) -> list[float]:
        """Return the size of each layer's states on a few fixed tokens."""
        ids = self._encode(reference_text(1))[0][: self._capacity(16)]
        return [float(abs(s).mean()) for s in self._states(ids, [Window(0, 0, len(ids))])]

    def layers(self, story: Story, context: Context) -> list[Layer]:
        return self.layers_of_all([story], context)

    @_reading
    def layers_of_all(self, stories: Sequence[Story], context: Context) -> list[Layer]:
        """Return the layers of several stories end to end. No window holds two of them."""
        pieces, poolings, windows = [], [], list[Window]()
        capacity, start = self._capacity(context.tokens), 0
        for story in stories:
            own, offsets = self._encode(story.text)
            ends = np.maximum.accumulate(offsets[:, 0]).searchsorted(story.sentence_ends)
            spans = plan_windows(
                ends, capacity, causal=self.causal, earlier_sentences=context.sentences
            )
            windows += [Window(*(start + edge for edge in span)) for span in spans]
            poolings.append(pooling_matrix(story, offsets, context.pooling))
            pieces.append(own)
            start += len(own)
        ids, pooling = np.concatenate(pieces), sparse.block_diag(poolings, format="csc")
        effects = self._position_effect(capacity) if context.positions == "centred" else []
        layers: list[Layer] = []
        for batch in self._batches(windows, self.batch_tokens):
            states = self._states(ids, batch)
            places = np.concatenate([np.arange(w.keep, w.end) - w.begin for w in batch])
            for state, effect in zip(states, effects, strict=False):
                state -= effect[places]
            weights = pooling[:, np.concatenate([np.arange(w.keep, w.end) for w in batch])].tocsr()
            rows = np.flatnonzero(np.diff(weights.indptr))
            layers = layers or [np.zeros((pooling.shape[0], s.shape[-1]), "f4") for s in states]
            for layer, state in zip(layers, states, strict=True):
                layer[rows] += weights[rows] @ state
        return layers

    def n_unknown(self, story: Story) -> int:
        ids, offsets = self._encode(story.text)
        return count_marked(story, offsets, ids == self.tokenizer.unk_token_id)

    @_reading
    def loss(self, texts: Sequence[str]) -> Loss | None:
        can_mask = is_masked(self.network.config) and self.tokenizer.mask_token_id is not None
        can_predict = self._prefix if self.causal else can_mask
        if not self._has_head or not can_predict:
            return None
        pieces = [self._encode(text)[0] for text in texts]
        ids, nats = np.concatenate(pieces), 0.0
        for batch in self._scoring_batches(pieces, self.batch_tokens):
            inputs, attention, kept = self._pack(ids, batch)
            for logits, at in self._guesses(inputs, attention, kept):
                nats += float(cross_entropy(logits, inputs[at], reduction="sum"))
        return Loss(nats, len(ids), sum(len(text.encode()) for text in texts), not self.causal)

    @_reading
    def predict(self, sentences: Sequence[str]) -> list[Prediction] | None:
        if not (self.causal and self._has_head and self._prefix):
            return None
        encoded = [self._encode(sentence) for sentence in sentences]
        # One more token, whose own cost is not used, makes the model say what follows the last.
        pieces = [np.append(ids, self._prefix) for ids, _ in encoded]
        ids = np.concatenate(pieces)
        found = np.empty((3, len(ids)))
        for batch in self._scoring_batches(pieces, self.batch_tokens // 4):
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

    def _states(self, ids: Indices, batch: list[Window]) -> list[Layer]:
        """Return each layer's (kept tokens, width), the embedding first."""
        inputs, attention, kept = self._pack(ids, batch)
        with WantedOnly(kept, self._n_attentions):
            states = self.network.base_model(
                input_ids=inputs, attention_mask=attention, output_hidden_states=True
            ).hidden_states
        if self._behaviour.lacks_embedding:
            # Such a network ends with its last layer twice, before and after the final norm.
            states = [self.network.get_input_embeddings()(inputs), *states[:-2], states[-1]]
        return [state[kept].float().cpu().numpy() for state in states]

    def _position_effect(self, capacity: int) -> list[Layer]:
        """Return each layer's (positions, width). See `lmfmri.models.positions`."""
        if capacity not in self._position_effects:
            n_copies = 1
            while len(passage := self._encode(reference_text(n_copies))[0]) < capacity:
                n_copies *= 2
            readings = passage[rotations(capacity)]
            whole = [Window(n, n, n + capacity) for n in range(0, readings.size, capacity)]
            batches = self._batches(whole, self.batch_tokens)
            by_layer = zip(*(self._states(readings.ravel(), each) for each in batches), strict=True)
            self._position_effects[capacity] = [
                position_effect(np.vstack(parts).reshape(*readings.shape, -1)) for parts in by_layer
            ]
        return self._position_effects[capacity]

    def _batches(self, windows: list[Window], n_tokens: int) -> list[list[Window]]:
        """A network that padding would disturb reads one window at a time."""
        return batch_windows(windows, n_tokens if self._behaviour.batches else 1)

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

    def _scoring_batches(self, pieces: list[Indices], n_tokens: int) -> list[list[Window]]:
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
        n_ids = len(self.network.get_output_embeddings().weight)
        return self._batches(windows, min(n_tokens, _MOST_LOGITS // n_ids))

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
        inputs = torch.full((len(rows), max(map(len, rows))), self._pad_id)
        attention, kept = torch.zeros_like(inputs), torch.zeros_like(inputs, dtype=torch.bool)
        for index, (row, window) in enumerate(zip(rows, batch, strict=True)):
            inputs[index, : len(row)] = torch.tensor(row)
            attention[index, : len(row)] = 1
            shift = len(self._prefix) - window.begin
            kept[index, window.keep + shift : window.end + shift] = True
        return inputs.to(self.device), attention.to(self.device), kept.to(self.device)

    def _capacity(self, limit: int) -> int:
        """Count the text tokens that fit in a window."""
        return min(self.positions or limit, limit) - len(self._prefix) - len(self._suffix)

    @cached_property
    def _n_attentions(self) -> int:
        """Return the depth if `WantedOnly` changes nothing here, and else a count never reached."""
        depth = getattr(self.network.config.get_text_config(), "num_hidden_layers", -1)
        ids = len(self.tokenizer) // 2 + torch.arange(8, device=self.device)[None]
        wanted = ids == ids[0, 3]
        whole = self.network.base_model(input_ids=ids)[0][wanted]
        with WantedOnly(wanted, depth):
            part = self.network.base_model(input_ids=ids)[0][wanted]
        return depth if (whole - part).abs().max() <= 1e-5 * whole.abs().max() else -1
