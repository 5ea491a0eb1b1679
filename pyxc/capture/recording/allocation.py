"""Kernels that make and resize device tensors. None records anything."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from pyxc.capture.core import layouts, torch_internals
from pyxc.capture.core.state import lock
from pyxc.capture.core.storage import NAME, Layout, give_address, new_tensor, storage_of
from pyxc.capture.recording import host
from pyxc.errors import Unsupported
from pyxc.support import interrupts

LAYOUTS_HELD = (
    "the pyxc device holds only dense and sparse COO tensors; call to_sparse_coo(), to_dense() or "
    "dequantize() before moving another kind, and give a nested tensor layout=torch.jagged"
)
_set_geometry = torch_internals.cpu_kernel(torch.ops.aten.set_.source_Storage_storage_offset)


def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
) -> torch.Tensor:
    if device is not None and device.index:
        raise RuntimeError(f"invalid device ordinal: {device} does not exist, only {NAME}:0")
    if layout not in (None, torch.strided):
        raise Unsupported(LAYOUTS_HELD)
    if len(size) != len(stride) or min((0, *size, *stride)) < 0:
        torch.empty_strided(size, stride, device="cpu")  # Raises PyTorch's own error.
    dtype, stride = dtype or torch.get_default_dtype(), tuple(stride)
    is_contiguous = stride == layouts.contiguous_strides(size)
    with lock:
        size_in_bytes = layouts.span(size, stride) * dtype.itemsize
        return new_tensor((size, stride, dtype), size_in_bytes, is_contiguous)


def empty(
    size: Sequence[int], memory_format: torch.memory_format | None = None, **options: Any
) -> torch.Tensor:
    return empty_strided(size, _strides(size, memory_format), **options)


def resize_(
    tensor: torch.Tensor, size: Sequence[int], memory_format: torch.memory_format | None = None
) -> torch.Tensor:
    if tuple(size) != tensor.shape or memory_format is not None:
        with lock:
            resize(tensor, size, _strides(size, memory_format))
    return tensor


def resize(tensor: torch.Tensor, shape: Sequence[int], strides: Sequence[int]) -> None:
    """Gives the tensor new sizes and strides, and grows its storage if they need more."""
    offset = int(tensor.storage_offset())
    needed = 0 if 0 in shape else (offset + layouts.span(shape, strides)) * tensor.itemsize
    if needed > storage_of(tensor).size:
        _reallocate(tensor.untyped_storage(), needed, (tuple(shape), tuple(strides), tensor.dtype))
    _set_geometry(tensor, tensor.untyped_storage(), offset, shape, strides)


def resize_bare_storage(memory: Any, size: int) -> Any:
    """`UntypedStorage.resize_`, with which FSDP frees weights and makes room for them again."""
    size = operator.index(size)
    with lock:
        storage = memory.pyxc_storage
        if size != 0 and size < storage.size:
            # A view that was left beyond the end could read other elements, and raise nothing.
            raise Unsupported(f"the pyxc device shrinks a storage only to 0 bytes, not to {size}")
        if size != storage.size:
            _reallocate(memory, size, storage.layout)
    return memory


def _reallocate(memory: Any, size: int, layout: Layout | None) -> None:
    """Frees or grows a storage. A grown one keeps its bytes, as a value with `layout`."""
    storage = memory.pyxc_storage
    kept = host.contents(storage) if size and storage.node else None
    grown = None
    if kept is not None and layout is not None:
        grown = host.node_of(torch.cat([kept, kept.new_zeros(size - len(kept))]), layout)

    def move() -> None:
        storage.resize(size)
        # PyTorch swaps data pointers only if the sizes are equal or one is zero.
        give_address(memory, 0)
        give_address(memory, size)
        if grown:
            storage.assign(*grown)

    interrupts.finish(move)


def set_to_nothing(tensor: torch.Tensor) -> torch.Tensor:
    _set_geometry(tensor, empty([0]).untyped_storage(), 0, [0], [1])
    return tensor


def _strides(shape: Sequence[int], memory_format: torch.memory_format | None) -> tuple[int, ...]:
    if memory_format in (None, torch.contiguous_format) and min((0, *shape)) == 0:
        return layouts.contiguous_strides(shape)
    return torch.empty(shape, device="meta", memory_format=memory_format).stride()
