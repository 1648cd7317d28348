"""A stand-in for a GPU. It computes on the CPU, and refuses to mix with tensors that are there.

PyTorch can take a new device only once and for the whole process, so test_gpu.py runs the tests
that use it in a process of their own.
"""

from collections import Counter
from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
_MAY_MIX = {aten.copy_, aten._to_copy, aten.to}
# As on a GPU, a tensor may be indexed from the CPU.
_INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}

launches = Counter()  # the operations that a GPU would have been sent, by name
limits = {"bytes": None, "spare": 20 * 10**9}  # the largest tensor, and the memory that it reports
n_refused = 0
_libraries = []


class Placed(torch.Tensor):
    """A tensor that says that it is on the stand-in."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data):
        if limits["bytes"] and data.untyped_storage().nbytes() > limits["bytes"]:
            global n_refused
            n_refused += 1
            raise torch.OutOfMemoryError("The stand-in is out of memory.")
        layout = {"strides": data.stride(), "storage_offset": data.storage_offset()}
        with torch.inference_mode(data.is_inference()):
            own = cls._make_wrapper_subclass(
                cls, data.shape, dtype=data.dtype, device=f"{NAME}:0", **layout
            )
        own.held = data
        return own

    def __repr__(self):
        return f"Placed({self.held!r})"

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *others):
        return Placed(parts["held"])

    def untyped_storage(self):
        return self.held.untyped_storage()

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _compute(func, *args, **kwargs or {})


def _compute(func, *args, **kwargs):
    kind = func.overloadpacket
    operands = (args[0], args[2:]) if kind in _INDEXING else (args, kwargs)
    left = [x for x in tree_leaves(operands) if torch.is_tensor(x) and x.is_cpu and x.ndim]
    if left and kind not in _MAY_MIX:
        raise RuntimeError(f"{func} was given a tensor of {left[0].shape} that is on the CPU.")

    def on_cpu(x):
        return x.held if isinstance(x, Placed) else "cpu" if isinstance(x, torch.device) else x

    launches[kind.__name__] += not (func.is_view or "empty" in kind.__name__)
    result = func(*tree_map(on_cpu, args), **tree_map(on_cpu, kwargs))
    targets = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.device)]
    if kind is aten.copy_:
        return args[0]
    if targets and targets[0].type == "cpu":
        return result.clone()
    placed = tree_map_only(torch.Tensor, Placed, result)
    if result is None or not isinstance(args[0], Placed):
        return placed
    return return_and_correct_aliasing(func, args, kwargs, placed)


def install():
    from lmfmri.encoding import tabulator

    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    for name in ("empty.memory_format", "empty_strided", "arange.start_step"):
        packet, _, overload = name.partition(".")
        func = getattr(getattr(aten, packet), overload or "default")
        library.impl(name, lambda *a, func=func, **k: _compute(func, *a, **k), "PrivateUse1")
    library.impl("_copy_from", _copy_from, "PrivateUse1")
    for func in (
        aten.linear.default,
        aten.addmm.default,
        aten.scaled_dot_product_attention.default,
    ):
        library.impl(func, partial(_in_bfloat16, func), "AutocastPrivateUse1")
    _libraries.append(others := torch.library.Library("_", "IMPL"))
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    on_cpu = torch.nn.LSTM.forward
    torch.nn.LSTM.forward = lambda own, x, state: (on_cpu if x.is_cpu else _lstm)(own, x, state)
    tabulator.spare_bytes = lambda device: limits["spare"]


def _copy_from(source, target, non_blocking=False):
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


def _in_bfloat16(func, *args, **kwargs):
    with torch.autocast(NAME, enabled=False):
        return func(*tree_map_only(torch.Tensor, torch.Tensor.bfloat16, args), **kwargs)


def _lstm(layer, inputs, state):
    """One layer, step by step. PyTorch would call a kernel that only real GPUs have."""
    hidden, cell, outputs = state[0][0], state[1][0], []
    for gates in inputs @ layer.weight_ih_l0.T + layer.bias_ih_l0 + layer.bias_hh_l0:
        admit, keep, new, show = (gates + hidden @ layer.weight_hh_l0.T).chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        outputs.append(hidden := show.sigmoid() * cell.tanh())
    return torch.stack(outputs), (hidden[None], cell[None])
