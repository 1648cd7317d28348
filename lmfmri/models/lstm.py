"""The word-level LSTM language model."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from lmfmri.arrays import Indices
from lmfmri.compute import exact_float32, has_bfloat16, resolve_device
from lmfmri.data.stimulus.story import Story
from lmfmri.models.checkpoint import read_description
from lmfmri.models.interface import Context, Layer
from lmfmri.models.shortcuts import FastProducts
from lmfmri.models.windows import pooling_matrix
from lmfmri.models.word_level import WordLevel, load_tokenizer

_CHUNK_TOKENS = 1024
_SHORTEST_LEAD, _LONGEST_LEAD = 8, 24
_MAX_SEQUENCES, _BATCH_TOKENS = 32, 2**16


class LstmNetwork(torch.nn.Module):
    """Embedding, LSTM layers and an untied vocabulary layer, all of one width."""

    def __init__(self, vocabulary: int, width: int, layers: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(vocabulary, width)
        self.layers = torch.nn.ModuleList(torch.nn.LSTM(width, width) for _ in range(layers))
        self.head = torch.nn.Linear(width, vocabulary)
        self.dropout = torch.nn.Dropout(dropout)
        torch.nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        torch.nn.init.uniform_(self.head.weight, -0.1, 0.1)
        torch.nn.init.zeros_(self.head.bias)

    def zero_state(self, n_sequences: int) -> Tensor:
        """Return (layers, 2, sequences, width): each layer's hidden and cell state."""
        return self.head.bias.new_zeros(len(self.layers), 2, n_sequences, self.head.in_features)

    def forward(self, ids: Tensor, state: Tensor) -> list[Tensor]:
        """Return the embedding and each layer's output for (tokens, sequences); advance `state`."""
        outputs = [self.dropout(self.embedding(ids))]
        for layer, carried in zip(self.layers, state, strict=True):
            with _own_precision(ids.device):
                output, after = layer(outputs[-1], (carried[:1].clone(), carried[1:].clone()))
            carried.copy_(torch.cat(after).detach())
            outputs.append(self.dropout(output))
        return outputs


def _own_precision(device: torch.device) -> AbstractContextManager[object]:
    """Keep an LSTM layer out of autocast where that would not give it bfloat16.

    cuDNN may take float16, whose gradients would need scaling, and older CPUs have no such kernel.
    """
    if device.type == "cpu" and has_bfloat16(gpu=False):
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


class Lstm(WordLevel):
    """A checkpoint. Its state starts at zero with each run or text, and is never reset within."""

    def __init__(self, folder: Path, device: str = "auto", untrained_seed: int | None = None):
        super().__init__(load_tokenizer(folder))
        sizes = read_description(folder)
        self.device = resolve_device(device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(untrained_seed or 0)
            network = LstmNetwork(self.tokenizer.get_vocab_size(), sizes["width"], sizes["layers"])
        if untrained_seed is None:
            network.load_state_dict(load_file(folder / "model.safetensors"))
        self.network = network.to(self.device).eval()

    @torch.inference_mode()
    @exact_float32()
    def layers(self, story: Story, context: Context) -> list[Layer]:
        ids, offsets = self.encode(story.text)
        pooling = pooling_matrix(story, offsets, context.pooling)
        by_layer = zip(*self._read(torch.from_numpy(ids)[:, None]), strict=True)
        return [pooling @ torch.cat(chunks)[1:, 0].cpu().numpy() for chunks in by_layer]

    @cached_property
    @torch.inference_mode()
    @exact_float32()
    def lead(self) -> list[int]:
        """A few words of the model's own choosing, ended where it most expects a full stop.

        Training almost never starts from an empty state, and a first word that is read from one
        can be several nats too surprising.
        """
        ids, stop, p_stop = [self.start], super().lead, []
        state = self.network.zero_state(1)
        for _ in range(_LONGEST_LEAD):
            outputs = self.network(torch.tensor([ids[-1:]], device=self.device), state)
            p = self.network.head(outputs[-1][0, 0]).softmax(dim=0)
            p_stop.append(float(p[stop].sum()))
            ids.append(int(p.argmax()))
        length = _SHORTEST_LEAD + int(np.argmax(p_stop[_SHORTEST_LEAD:]))
        return [*ids[1 : 1 + length], *stop]

    @torch.inference_mode()
    @exact_float32()
    def token_nats(self, sequences: Sequence[Indices]) -> list[NDArray[np.float64]]:
        found: dict[int, NDArray[np.float64]] = {}
        order = sorted(range(len(sequences)), key=lambda n: -len(sequences[n]))
        while order:
            size = max(1, min(_MAX_SEQUENCES, _BATCH_TOKENS // len(sequences[order[0]])))
            batch, order = order[:size], order[size:]
            ids = pad_sequence([torch.from_numpy(sequences[n]) for n in batch]).to(self.device)
            targets = ids.roll(-1, dims=0).split(_CHUNK_TOKENS // len(batch))
            nats = []
            for outputs, wanted in zip(self._read(ids), targets, strict=True):
                with FastProducts():
                    logits = self.network.head(outputs[-1].flatten(0, 1))
                nats.append(cross_entropy(logits, wanted.flatten(), reduction="none"))
            table = torch.cat(nats).view(ids.shape).T.double().cpu().numpy()
            found |= {n: row[: len(sequences[n]) - 1] for n, row in zip(batch, table, strict=True)}
        return [found[n] for n in range(len(sequences))]

    def _read(self, ids: Tensor) -> Iterator[list[Tensor]]:
        """Yield the layers' outputs for (tokens, sequences), a few tokens at a time."""
        state = self.network.zero_state(ids.shape[1])
        for chunk in ids.to(self.device).split(_CHUNK_TOKENS // ids.shape[1]):
            yield self.network(chunk, state)
