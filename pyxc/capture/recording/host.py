"""Moving a storage's contents to and from host memory."""

import numpy as np
import torch

from pyxc.capture.core import callers, layouts, lazy_bits, torch_internals
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.storage import Layout, Storage, storage_of
from pyxc.capture.core.tensor_buffers import bytes_of, from_array
from pyxc.capture.execution import scheduler, step_boundaries
from pyxc.lower.aten.promotion import IR_DTYPES
from pyxc.runtime.buffers import Buffer
from pyxc.support import stats


def upload(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> Node:
    """A node with a copy of a CPU tensor, which may change afterwards."""
    dtype = dtype or tensor.dtype
    buffer = Buffer(tuple(tensor.shape), IR_DTYPES[dtype].numpy)
    step_boundaries.note_upload(len(buffer.block.bytes))
    if tensor.numel():
        copy(from_array(buffer.array, dtype).view(tensor.shape), tensor)
    return Node.holding(buffer)


def copy(target: torch.Tensor, source: torch.Tensor) -> None:
    """`copy_` between CPU tensors."""
    alike = layouts.layout_of(target) == layouts.layout_of(source) and source.is_contiguous()
    with stats.timing("transfers"):
        if alike and not lazy_bits.are_set_in((target, source)):
            # PyTorch's copy would wake its thread pool, which then spins on cores that IREE needs.
            bytes_of(target)[:] = bytes_of(source)
        else:
            target.copy_(source)


def contents(storage: Storage) -> torch.Tensor:
    """The storage's bytes, computed first if need be. They must not be written or kept."""
    scheduler.compute(storage)
    return computed_contents(storage)


def computed_contents(storage: Storage) -> torch.Tensor:
    if storage.node is None or storage.layout is None:
        storage.require_not_lost()
        return torch.zeros(storage.size, dtype=torch.uint8, device="cpu")
    assert storage.node.buffer is not None
    array, strides = storage.node.buffer.array, storage.layout[1]
    outermost_first = sorted(range(array.ndim), key=lambda axis: -strides[axis])
    return from_array(np.ascontiguousarray(array.transpose(outermost_first)), torch.uint8)


def view_like(tensor: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    """A CPU tensor that lies in the bytes of `memory` as `tensor` lies in its storage."""
    twin = torch.empty(0, dtype=tensor.dtype, device="cpu")
    offset = int(tensor.storage_offset()) if tensor.numel() else 0
    twin.set_(memory.untyped_storage(), offset, tensor.shape, tensor.stride())
    torch_internals.copy_lazy_bits(tensor, twin)
    return twin


def read(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's value on the CPU. It must not be written or kept."""
    stats.count_at("host_reads", callers.line())
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return view_like(tensor, contents(storage_of(tensor)))


def replace_contents(storage: Storage, memory: torch.Tensor, layout: Layout) -> None:
    if storage.size:
        storage.assign(*node_of(memory[: storage.size], layout))


def node_of(memory: torch.Tensor, layout: Layout) -> tuple[Node, Layout]:
    """Uploads a storage's bytes as a value with `layout`, or flat if the IR cannot hold that."""
    shape, strides, dtype = layout
    size = len(memory)
    if dtype not in IR_DTYPES or size % dtype.itemsize:
        shape, strides, dtype = (size,), (1,), torch.uint8
    elif not (layouts.fills(layout, size) and layouts.is_compilable(shape, dtype)):
        shape, strides = (size // dtype.itemsize,), (1,)
    return upload(memory.view(dtype).as_strided(shape, strides)), (shape, strides, dtype)


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All the bytes of a CPU tensor's storage."""
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage())
