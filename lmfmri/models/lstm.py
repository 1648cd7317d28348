"""The word-level LSTM language model."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from lmfmri.compute import FastProducts, resolve_device
from lmfmri.corpus.tokenizer import END_OF_TEXT, UNKNOWN
from lmfmri.data.story import Story
from lmfmri.models.interface import Context, Layer, Loss, spelling_nats
from lmfmri.models.sources import CHECKPOINT_FILE
from lmfmri.models.windows import Indices, pooling_matrix

_CHUNK_TOKENS = 1024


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
            # Under autocast cuDNN's LSTM may take float16, whose gradients would need scaling.
            with torch.autocast("cuda", enabled=False):
                output, after = layer(outputs[-1], (carried[:1].clone(), carried[1:].clone()))
            carried.copy_(torch.cat(after).detach())
            outputs.append(self.dropout(output))
        return outputs


class Lstm:
    """A checkpoint. Its state starts at zero with each run or text, and is never reset within."""

    def __init__(self, folder: Path, device: str = "auto", untrained_seed: int | None = None):
        sizes = json.loads((folder / CHECKPOINT_FILE).read_bytes())
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True
        self.device = resolve_device(device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(untrained_seed or 0)
            network = LstmNetwork(self.tokenizer.get_vocab_size(), sizes["width"], sizes["layers"])
        if untrained_seed is None:
            network.load_state_dict(load_file(folder / "model.safetensors"))
        self.network = network.to(self.device).eval()

    @torch.inference_mode()
    def layers(self, story: Story, context: Context) -> list[Layer]:
        ids, offsets = self._encode(story.text)
        pooling = pooling_matrix(story, offsets)
        by_layer = zip(*self._read(ids), strict=True)
        return [pooling @ torch.cat(chunks)[1:].cpu().numpy() for chunks in by_layer]

    @torch.inference_mode()
    def loss(self, texts: Sequence[str]) -> Loss:
        nats, n_tokens, unknown = 0.0, 0, []
        for text in texts:
            ids, offsets = self._encode(text)
            unknown += [
                text[a:b] for a, b in offsets[ids[1:] == self.tokenizer.token_to_id(UNKNOWN)]
            ]
            targets = torch.from_numpy(ids[1:]).to(self.device).split(_CHUNK_TOKENS)
            for outputs, wanted in zip(self._read(ids[:-1]), targets, strict=False):
                with FastProducts():
                    logits = self.network.head(outputs[-1])
                nats += float(torch.nn.functional.cross_entropy(logits, wanted, reduction="sum"))
            n_tokens += len(ids) - 1
        n_bytes = sum(len(text.encode()) for text in texts)
        return Loss(nats, n_tokens, n_bytes, spelling_nats=spelling_nats(unknown))

    def _encode(self, text: str) -> tuple[Indices, Indices]:
        """Return the ids after the start token's, and the offsets of all but that one."""
        encoding = self.tokenizer.encode(text)
        ids = np.array([self.tokenizer.token_to_id(END_OF_TEXT), *encoding.ids])
        return ids, np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2)

    def _read(self, ids: Indices) -> Iterator[list[Tensor]]:
        state = self.network.zero_state(1)
        for start in range(0, len(ids), _CHUNK_TOKENS):
            chunk = torch.from_numpy(ids[start : start + _CHUNK_TOKENS]).to(self.device)
            yield [output[:, 0] for output in self.network(chunk[:, None], state)]
