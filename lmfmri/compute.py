"""The device, and the one matrix product that ridge, features and training all go through."""

import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from lmfmri.arrays import AnyArray
from lmfmri.errors import InputError

# On x86 PyTorch sends float32 products to MKL, which runs at a third of oneDNN's speed on AMD.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
# Below this many multiply-adds, setting up a oneDNN call costs more than it saves.
_ONEDNN_FROM = 2**21
_PACKED_FROM = 2**14  # laying out a weight takes about half a millisecond, however small it is


def resolve_device(name: str = "auto") -> torch.device:
    """Return the named device; "auto" is the GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"Device {name!r} was asked for, but PyTorch finds no GPU.")
    return torch.device(name)


def to_device(data: AnyArray | Tensor, device: torch.device) -> Tensor:
    """Return the data as a tensor there. The copy overlaps the work that a GPU has queued."""
    tensor = data if isinstance(data, Tensor) else torch.from_numpy(data)
    if device.type == "cuda":
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=True)


def spare_bytes(device: torch.device) -> int:
    """Count the memory of a GPU that nothing uses."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def halving[T](work: Callable[[int], T], size: int) -> T:
    """Return `work(size)`, with half the size each time that a GPU runs out of memory."""
    while size > 1:
        with suppress(torch.OutOfMemoryError):
            return work(size)
        size //= 2
    return work(size)


@contextmanager
def exact_float32() -> Iterator[None]:
    """A context in which float32 is not rounded to TF32 or bfloat16, whatever the caller allows."""
    backends: Any = torch.backends
    kinds = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    before = [kind.fp32_precision for kind in kinds]
    try:
        for kind in kinds:
            kind.fp32_precision = "ieee"
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        for kind, precision in zip(kinds, before, strict=True):
            kind.fp32_precision = precision


def has_bfloat16(*, gpu: bool) -> bool:
    """Whether the GPU (if wanted and present), or else the CPU, computes bfloat16 natively."""
    if gpu and torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return _HAS_ONEDNN and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, without gradients. `x` is (..., k) and `weight` is (n, k)."""
    if not (weight.is_mkldnn or suits_onednn(x, weight)):
        return torch.nn.functional.linear(x, weight, bias)
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return result


def packed(weight: Tensor, n_rows: int) -> Tensor:
    """Lay out a weight once for many calls of `linear` on about `n_rows` rows."""
    if weight.numel() < _PACKED_FROM or not suits_onednn(weight[:1].expand(n_rows, -1), weight):
        return weight.contiguous()
    result: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), n_rows)
    return result


def on_each_core[T](work: Callable[[T], None], items: Sequence[T], n_workers: int) -> None:
    """Share the cores out by item, which is quicker than sharing each small product."""
    threads, n_workers = torch.get_num_threads(), min(n_workers, len(items))
    if n_workers <= 1:
        for item in items:
            work(item)
        return
    pool = ThreadPoolExecutor(n_workers, "", torch.set_num_threads, (threads // n_workers,))
    try:
        list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        _HAS_ONEDNN
        and x.is_cpu
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and x.ndim >= 2 == weight.ndim
        and x.dtype == weight.dtype == torch.float32
        and x.numel() * weight.shape[0] >= _ONEDNN_FROM
    )
