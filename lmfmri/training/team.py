"""Several workers on one training, which together take the step that one alone would.

Each holds the whole network and takes some rows of every batch. Without a process group of
`torch.distributed`, the team is this process alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn.functional import dropout, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

_END = -1


class LostWorkerError(Exception):
    """Another worker has stopped answering."""


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo has no error of its own
        raise LostWorkerError(str(error)) from error


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own_rows(rows: range) -> range:
    """Return this worker's share of some rows of a batch."""
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    return rows[len(rows) * rank // size() : len(rows) * (rank + 1) // size()]


@_talking()
def add_up(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the workers."""
    if size() > 1:
        requests: list[Any] = [distributed.all_reduce(each, async_op=True) for each in tensors]
        for request in requests:
            request.wait()


@_talking()
def announce(step: int | None) -> None:
    """As the first worker, tell the others which step to take, or that there is none."""
    distributed.broadcast(torch.tensor(_END if step is None else step), src=0)


def announced() -> Iterator[int]:
    """Yield the steps that the first worker announces."""
    step = torch.tensor(_END)
    while True:
        with _talking():
            distributed.broadcast(step, src=0)
        if step == _END:
            return
        yield int(step)


class PartOf(TorchFunctionMode):
    """A context in which some rows get the dropout that they would get among all the rows.

    A kernel's draws depend on its input's shape. So each is given the whole shape, with zeros for
    the rows that are computed elsewhere. `axis` is the one along which rows lie.
    """

    def __init__(self, whole: range, part: range, axis: int) -> None:
        super().__init__()
        self._before, self._after = part.start - whole.start, whole.stop - part.stop
        self._n_rows, self._axis = len(part), axis

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is dropout:
            return self._cut(func(self._padded(args[0]), *args[1:], **kwargs), args[0])
        if func is scaled_dot_product_attention and kwargs.get("dropout_p"):
            mask = kwargs.get("attn_mask")
            if mask is not None and len(mask) > 1:
                others = (mask[:1].expand(n, -1, -1, -1) for n in (self._before, self._after))
                kwargs["attn_mask"] = torch.cat([next(others), mask, next(others)])
            return self._cut(func(*map(self._padded, args), **kwargs), args[0])
        return func(*args, **kwargs)

    def _per_row(self, x: Tensor) -> int:
        """Count a row's entries along the axis, since a network may flatten rows and tokens."""
        return x.shape[self._axis] // self._n_rows

    def _padded(self, x: Tensor) -> Tensor:
        ends = [self._before * self._per_row(x), self._after * self._per_row(x)]
        return torch.nn.functional.pad(x, [0, 0] * (x.ndim - self._axis - 1) + ends)

    def _cut(self, padded: Tensor, x: Tensor) -> Tensor:
        own = padded.narrow(self._axis, self._before * self._per_row(x), x.shape[self._axis])
        return own.contiguous()
