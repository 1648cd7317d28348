"""Contexts in which any PyTorch network does the same work sooner."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from lmfmri.compute import linear, suits_onednn

_QUERIES_AT_ONCE = 256  # their weights stay in cache, and later keys can be skipped
# Without AVX-512, PyTorch's own products are the quicker for a network's large weights.
_HAS_AVX512 = bool(torch.cpu.get_capabilities().get("avx512_f"))


class _Linear(torch.autograd.Function):
    """`linear` with a bias, and with gradients that go through `linear` too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        gradient, inputs = outputs[0].flatten(0, -2), x.flatten(0, -2)
        if weight.is_contiguous():
            d_weight = linear(gradient.T, inputs.T)
        else:  # a transposed view, whose gradient is best laid out the same way
            d_weight = linear(inputs.T, gradient.T).T
        d_bias = gradient.sum(dim=0) if ctx.needs_input_grad[2] else None
        return linear(gradient, weight.T).view_as(x), d_weight, d_bias


class FastProducts(TorchFunctionMode):
    """Within this context, the dense layers and attention of any model go through `linear`."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is scaled_dot_product_attention:
            return self._attend(*args, **kwargs)
        if func is torch.nn.functional.linear and not kwargs:
            return self._dense(*args)
        if func is torch.addmm and not kwargs and args[0].ndim == 1:
            return self._dense(args[1], args[2].T, args[0])
        return func(*args, **kwargs)

    def _dense(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        quicker = _HAS_AVX512 and suits_onednn(x, weight)
        product: Any = _Linear.apply if quicker else torch.nn.functional.linear
        result: Tensor = product(x, weight, bias)
        return result

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, *more: Any, **how: Any) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):  # a CPU's attention is quicker in float32
                parts = (query.float(), key.float(), value.float())
                return scaled_dot_product_attention(*parts, *more, **how)
        plain = not (more or torch.is_grad_enabled() or how.get("dropout_p"))
        if not (
            plain
            and _HAS_AVX512
            and how.get("attn_mask") is None
            and query.ndim == 4
            and query.shape == key.shape == value.shape
            and suits_onednn(query[0, 0, :_QUERIES_AT_ONCE], key[0, 0, :_QUERIES_AT_ONCE])
        ):
            return scaled_dot_product_attention(query, key, value, *more, **how)
        scale = how.get("scale") or query.shape[-1] ** -0.5
        return _attend_by_head(query * scale, key, value, bool(how.get("is_causal")))


def _attend_by_head(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    """Return the attention's output, computed a head at a time.

    Each is (sequences, heads, tokens, width), and the query is already scaled.
    """
    mixed, n_tokens = torch.empty_like(query), query.shape[2]
    for start in range(0, n_tokens, _QUERIES_AT_ONCE):
        rows = slice(start, stop := min(start + _QUERIES_AT_ONCE, n_tokens))
        seen = slice(stop if causal else None)
        parts = (query[:, :, rows], key[:, :, seen], value[:, :, seen].mT)
        later = query.new_full((stop - start,) * 2, -torch.inf).triu_(1)
        heads = []
        for q, k, v in zip(*(part.contiguous().flatten(0, 1) for part in parts), strict=True):
            weights = linear(q, k)
            if causal:
                weights[:, rows] += later
            heads.append(linear(weights.softmax(dim=1), v))
        mixed[:, :, rows] = torch.stack(heads).unflatten(0, query.shape[:2])
    return mixed


class WantedOnly(FastProducts):
    """A context that computes a network's end at a few positions only.

    After the last of `n_attentions`, dense layers skip the positions that are not `wanted`.

    `wanted` is (sequences, tokens). This holds only for a network in which nothing else mixes
    positions from there on.
    """

    def __init__(self, wanted: Tensor, n_attentions: int) -> None:
        super().__init__()
        self._shape, self._rows = wanted.shape, wanted.flatten().nonzero()[:, 0]
        self._n_left = n_attentions

    def _attend(self, *args: Any, **how: Any) -> Tensor:
        self._n_left -= 1
        return super()._attend(*args, **how)

    def _dense(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        # GPT-2's transposed layers flatten their input. Other flat rows may be in another order.
        shape = self._shape if weight.is_contiguous() else (self._shape.numel(),)
        if self._n_left or x.shape[:-1] != shape:
            return super()._dense(x, weight, bias)
        result = x.new_zeros(self._shape.numel(), len(weight))
        result[self._rows] = super()._dense(x.flatten(0, -2)[self._rows], weight, bias)
        return result.view(*x.shape[:-1], -1)
