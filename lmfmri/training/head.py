"""Cross-entropy over a large vocabulary, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from lmfmri.compute import linear

# (positions, vocabulary entries) in a tile of logits. A CPU's tile stays in its cache.
_CPU_TILE = (1024, 2048)
_GPU_TILE = (4096, 32768)
_ALIGNED = 64  # tensor cores are several times slower on other widths


def head_loss(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """Return `cross_entropy(hidden @ weight.T + bias, targets)`, averaged over positions.

    `hidden` is (positions, width). Products run in the precision of autocast, if that is on.
    """
    device = hidden.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        loss: Tensor = _HeadLoss.apply(
            hidden, weight, bias, targets, dtype, torch.is_grad_enabled()
        )
    return loss


class _HeadLoss(torch.autograd.Function):
    """Takes the gradients during the forward pass, while a slice of the logits still exists."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        dtype: torch.dtype,
        with_gradients: bool,
    ) -> Tensor:
        n_rows, n_columns = _CPU_TILE if hidden.is_cpu else _GPU_TILE
        columns = [slice(start, start + n_columns) for start in range(0, len(weight), n_columns)]
        tiles = [weight[at].to(dtype) for at in columns]
        biases = [None if bias is None else bias[at].to(dtype) for at in columns]
        if n_spare := -len(tiles[-1]) % _ALIGNED:  # entries that are given no probability
            last = tiles[-1].new_zeros(len(tiles[-1])) if biases[-1] is None else biases[-1]
            biases[-1] = pad(last, (0, n_spare), value=torch.finfo(dtype).min)
            tiles[-1] = pad(tiles[-1], (0, 0, 0, n_spare))
        total = weight.new_zeros(())
        if with_gradients:
            d_hidden = torch.zeros_like(hidden, dtype=weight.dtype)
            d_weight, d_bias = torch.empty_like(weight), weight.new_zeros(len(weight))

        for start in range(0, len(hidden), n_rows):
            rows = slice(start, start + n_rows)
            x, wanted = hidden[rows].to(dtype), targets[rows]
            in_tile, tile_of = (wanted % n_columns)[:, None], (wanted // n_columns)[:, None]
            exponentials, peaks, sums, picked = [], [], [], []
            for n, (tile, tile_bias) in enumerate(zip(tiles, biases, strict=True)):
                logits, place = linear(x, tile, tile_bias), in_tile.clamp(max=len(tile) - 1)
                peaks.append(logits.amax(dim=1, keepdim=True))
                # The target is taken out and kept in full precision, so that 1 - p stays accurate.
                picked.append(logits.gather(1, place))
                logits.scatter_(1, place, picked[-1].masked_fill(tile_of == n, -torch.inf))
                sums.append(logits.sub_(peaks[-1]).exp_().sum(dim=1, keepdim=True))
                if with_gradients:
                    exponentials.append(logits)
            peak, mass, picks = (
                torch.hstack(each).to(weight.dtype) for each in (peaks, sums, picked)
            )
            logit = picks.gather(1, tile_of)
            normaliser = torch.hstack([logit, peak + mass.log()]).logsumexp(dim=1, keepdim=True)
            total += (normaliser - logit).sum()
            if not with_gradients:
                continue

            # A tile's softmax is its exponentials times one factor per row. That factor goes on
            # the small side of each product, which saves a pass over the logits.
            factors = (peak - normaliser).exp() / len(hidden)
            x_exact, miss = (
                hidden[rows].to(weight.dtype),
                -(factors * mass).sum(dim=1, keepdim=True),
            )
            for n, (at, tile) in enumerate(zip(columns, tiles, strict=True)):
                others, factor = exponentials[n], factors[:, n, None]
                d_hidden[rows].addcmul_(linear(others, tile.T), factor)
                change = linear(others.T, (x_exact * factor).to(dtype).T)[: len(weight[at])]
                d_weight[at] = change if start == 0 else d_weight[at].add_(change)
                if bias is not None:
                    d_bias[at] += (factor.T.to(dtype) @ others)[0, : len(change)]
            d_hidden[rows].addcmul_(weight[wanted], miss)
            d_weight.index_add_(0, wanted, x_exact * miss)
            d_bias.index_add_(0, wanted, miss[:, 0])

        if with_gradients:
            ctx.gradients = (d_hidden.to(hidden.dtype), d_weight, None if bias is None else d_bias)
        return total / len(hidden)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if g is None else g.mul_(outputs[0]) for g in gradients), None, None, None
