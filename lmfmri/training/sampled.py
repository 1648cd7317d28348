"""Cross-entropy against a sample of the vocabulary, which the fast recipe trains on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from lmfmri.compute import to_device
from lmfmri.corpus.tokens import TokenStream
from lmfmri.training.learner import SAMPLED_SHARE

_FEWEST = 512
_COUNTED_PIECES, _PIECE_TOKENS = 256, 2**15
_FLATTENING = 0.75  # rare tokens are drawn more often than they occur


class Rivals(NamedTuple):
    """The tokens against which a step's targets compete.

    Attributes
    ----------
    ids : those that were drawn.
    is_drawn, log_chance : for each token of the vocabulary.
    """

    ids: Tensor
    is_drawn: Tensor
    log_chance: Tensor

    def loss(self, hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
        """Return the mean loss of `targets`, given that each is itself or one of the rivals.

        With each logit less its log chance of being drawn, that is a true likelihood. Its best
        weights are so those of the whole softmax.
        """
        offsets = -self.log_chance if bias is None else bias - self.log_chance
        ids, sizes = torch.cat([self.ids, targets]), [len(self.ids), len(targets)]
        rivals, own = embedding(ids, weight).split(sizes)
        rival_offsets, own_offsets = offsets.index_select(0, ids).split(sizes)
        total: Tensor = linear(hidden, rivals, rival_offsets).float().logsumexp(dim=1)
        logit: Tensor = (hidden * own).sum(dim=1) + own_offsets
        return (total.where(self.is_drawn[targets], total.logaddexp(logit)) - logit).mean()


class Sampler:
    """Draws each step's rivals. The commonest tokens are always among them."""

    def __init__(self, stream: TokenStream, n_ids: int, device: torch.device) -> None:
        counts, stride = np.ones(n_ids), max(_PIECE_TOKENS, len(stream) // _COUNTED_PIECES)
        for start in range(0, len(stream), stride):
            piece = stream.read(start, min(_PIECE_TOKENS, len(stream) - start))
            counts += np.bincount(piece, minlength=n_ids)
        self.frequencies = counts / counts.sum()
        self.n_drawn = min(n_ids, max(_FEWEST, 64 * round(SAMPLED_SHARE * n_ids / 64)))

        # Chances follow the weights, except that none exceeds one, and add up to the number drawn.
        weights = counts**_FLATTENING
        rest = np.cumsum(np.sort(weights))[::-1][: self.n_drawn]
        self.chances = np.minimum(1, weights * np.max(np.arange(self.n_drawn, 0, -1) / rest))
        self._log_chance = to_device(np.log(self.chances, dtype=np.float32), device)
        self._device = device

    def draw(self, seed: int) -> Rivals:
        """Lay the chances end to end in a random order, and take the token at each whole step."""
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(self.chances))
        ends = self.chances[order].cumsum()
        ids = order[ends[:-1].searchsorted(rng.random() + np.arange(self.n_drawn))]
        is_drawn = np.zeros(len(order), bool)
        is_drawn[ids] = True
        device = self._device
        return Rivals(to_device(ids, device), to_device(is_drawn, device), self._log_chance)
