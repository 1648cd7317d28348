"""Muon: momentum whose update to each matrix is made nearly orthogonal (Jordan et al., 2024).

PyTorch's own always multiplies in bfloat16, which most CPUs only emulate, and takes one matrix at
a time.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.01
# Five rounds of this odd polynomial take every singular value that matters to about one.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.7750, 2.0315), 5


class Muon(torch.optim.Optimizer):
    """The optimiser of a network's hidden matrices. A stack of experts counts as many matrices."""

    def __init__(self, matrices: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            update = weight.grad.lerp(
                state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM
            )
            if weight.shape[-2] > weight.shape[-1]:
                weight, update = weight.mT, update.mT
            by_shape.setdefault(weight.shape, []).append((weight, update))
        for pairs in by_shape.values():
            weights, updates = zip(*pairs, strict=True)
            steps = orthogonalised(torch.stack(updates).to(self._dtype))
            for weight, step in zip(weights, steps, strict=True):
                weight.mul_(1 - group["lr"] * _WEIGHT_DECAY).sub_(step, alpha=group["lr"])


def orthogonalised(matrices: Tensor) -> Tensor:
    """Return wide matrices, (..., rows, columns), with their singular values taken to about one."""
    a, b, c = _POLYNOMIAL
    x: Tensor = matrices / matrices.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = (c * gram @ gram).add_(gram, alpha=b).matmul(x).add_(x, alpha=a)
    return x
