"""Turns a call's arguments into its operands, and into the key of its plan."""

import bisect
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from pyxc.capture.core import arguments, layouts, torch_internals
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.storage import Storage, Version
from pyxc.capture.recording import host, views
from pyxc.errors import Unsupported
from pyxc.ir.passes.subexpressions import exact_key
from pyxc.lower.aten.promotion import IR_DTYPES

Tensor = torch.Tensor


def _overflow_limits() -> list[float]:
    """The values at which a scalar overflows some dtype, for which PyTorch may raise."""
    integers = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    tops: list[float] = [torch.iinfo(each).max + more for each in integers for more in (0, 1)]
    tops += [torch.finfo(each).max for each in IR_DTYPES if each.is_floating_point]
    return sorted([0, *tops, *(-top for top in tops)])


_LIMITS = _overflow_limits()
SMALL = min(each for each in _LIMITS if each > 0)


def scalar_key(number: float) -> Any:
    """The number's type, and where it lies among the overflow limits.

    All numbers between 0 and `SMALL` behave alike, so callers use just the type for those.
    """
    return type(number), bisect.bisect_left(_LIMITS, number), bisect.bisect(_LIMITS, number)


def add_tensor(tensor: Tensor, operands: list[Node]) -> Hashable:
    """Adds the tensor's value to the operands, and returns its part of the key."""
    layout = (tensor.shape, tensor.stride(), tensor.dtype)
    try:
        storage = tensor.untyped_storage().pyxc_storage  # type: ignore[attr-defined]
    except AttributeError:
        return layout, _add_host_tensor(tensor, operands)
    if storage.before is None and storage.version is None and torch_internals.is_weight(tensor):
        _note_weight(storage)
    operands.append(
        storage.node if layout == storage.layout else views.read(tensor, storage, layout)
    )
    return layout


def treat_as_weight(tensor: Tensor) -> None:
    """Marks a tensor that is not an `nn.Parameter`, but is as constant as one, as a weight."""
    storage = getattr(tensor.untyped_storage(), "pyxc_storage", None)
    if storage and storage.before is None and storage.version is None:
        _note_weight(storage)


def declare_weight(tensor: Tensor) -> None:
    """Like `treat_as_weight`, for a module's own tensor, whose contents may still be pending."""
    storage = getattr(tensor.untyped_storage(), "pyxc_storage", None)
    if storage and storage.version is None:
        _note_weight(storage)


def _note_weight(storage: Storage) -> None:
    storage.version = Version()
    if storage.node:
        storage.node.weight = weakref.ref(storage)


def _add_host_tensor(tensor: Tensor, operands: list[Node]) -> Hashable:
    if not tensor.is_cpu or not layouts.is_compilable(tensor.shape, tensor.dtype):
        raise Unsupported(f"a {tensor.dtype} operand on {tensor.device} has no compiled form")
    operands.append(host.upload(tensor))
    if not tensor.numel() or operands[-1].type.dtype.is_inexact:
        return None
    # The CPU kernel checks indices from the host at the call, so their range is part of the key.
    array = operands[-1].buffer.array  # type: ignore[union-attr]
    return int(array.min()), int(array.max())


def add_other(value: Any, operands: list[Node]) -> Any:
    """Like `add_tensor`, for an argument of any type."""
    kind = type(value)
    if kind is Tensor:
        return add_tensor(value, operands)
    if kind is list or kind is tuple or kind is torch.Size:
        parts: list[Any] = [list]
        for each in value:
            parts.append(each if type(each) is int else add_other(each, operands))
        return tuple(parts)
    if kind is bool or kind is str or kind is torch.dtype or (kind is float and value > 0):
        return kind, value
    if isinstance(value, Tensor):
        return add_tensor(value, operands)
    if isinstance(value, list | tuple):
        return add_other(list(value), operands)
    return torch.Generator if isinstance(value, torch.Generator) else exact_key(value)


def overlaps(values: Sequence[Any]) -> Hashable:
    """Which tensors share memory and how far apart: PyTorch refuses some such writes."""
    tensors = arguments.tensors_in(values)
    memories = [id(tensor.untyped_storage()) for tensor in tensors]
    if len(set(memories)) == len(memories):
        return None
    firsts = [memories.index(memory) for memory in memories]
    return tuple(
        (first, tensor.storage_offset() - tensors[first].storage_offset())
        for tensor, first in zip(tensors, firsts, strict=True)
    )
