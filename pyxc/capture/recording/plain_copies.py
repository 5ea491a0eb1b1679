"""Moves contiguous tensors to and from the device as bytes, which is what most steps do.

PyTorch's own copy would also wake its threads, which then spin while IREE's need the cores.
"""

import ctypes
from typing import Any

import torch

from pyxc.capture.core import callers, layouts, lazy_bits
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.state import lock, step
from pyxc.capture.core.storage import NAME, Layout, is_on_device, new_tensor, storage_of
from pyxc.capture.execution import scheduler, step_boundaries
from pyxc.ir.types import TensorType
from pyxc.lower.aten.promotion import IR_DTYPES
from pyxc.runtime.buffers import Buffer
from pyxc.support import stats

_KEEPS_STRIDES = (None, torch.preserve_format)


def moved(tensor: torch.Tensor, options: dict[str, Any]) -> torch.Tensor | None:
    """The result of `_to_copy`, if all that it does is to change the device."""
    place = options.get("device")
    if place in (None, tensor.device) or tensor.layout is not torch.strided or tensor.is_nested:
        return None
    layout = layouts.layout_of(tensor)
    is_plain = (
        options.get("dtype") in (None, tensor.dtype)
        and options.get("layout") in (None, torch.strided)
        and options.get("memory_format") in _KEEPS_STRIDES
        and not (options.get("pin_memory") or place.index or lazy_bits.are_set(tensor))
        and is_plain_memory(tensor)
    )
    if is_plain and tensor.is_cpu and place.type == NAME:
        return _upload(tensor, layout)
    if is_plain and place.type == "cpu" and is_on_device(tensor):
        return _download(tensor, layout)
    return None


def is_plain_memory(tensor: torch.Tensor) -> bool:
    is_compilable = tensor.dtype in IR_DTYPES and tensor.dim() <= layouts.MAX_RANK
    return is_compilable and tensor.is_contiguous() and tensor.numel() > 0


def buffer_with(tensor: torch.Tensor) -> Buffer:
    """A copy of a CPU tensor that `is_plain_memory`."""
    buffer = Buffer(tuple(tensor.shape), IR_DTYPES[tensor.dtype].numpy)
    ctypes.memmove(buffer.block.address, tensor.data_ptr(), tensor.nbytes)
    return buffer


def _upload(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    type_, size = TensorType(IR_DTYPES[layout[2]], tuple(layout[0])), tensor.nbytes
    with lock:
        if step.ended_at:
            scheduler.flush(wait=False)
        with stats.timing("transfers"):
            node = Node(None, (), (), type_)
            node.buffer = buffer_with(tensor)
            node.buffer.count()
        step_boundaries.note_upload(size)
        result = new_tensor(layout, size, layout[1] == layouts.contiguous_strides(layout[0]))
        storage_of(result).restore(node, layout)
    return result


def _download(tensor: torch.Tensor, layout: Layout) -> torch.Tensor | None:
    with lock:
        storage = storage_of(tensor)
        if storage.layout != layout:
            return None
        scheduler.compute(storage)
        buffer = storage.node.buffer if storage.node else None
        # The step may have been undone.
        if buffer is None or storage.layout != layout:
            return None
        stats.count_at("host_reads", callers.line())
        with stats.timing("transfers"):
            result = torch.empty_strided(layout[0], layout[1], dtype=layout[2], device="cpu")
            ctypes.memmove(result.data_ptr(), buffer.block.address, result.nbytes)
        return result
