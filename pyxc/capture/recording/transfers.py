"""Kernels that copy: to the device, from it, and within it."""

from typing import Any

import torch

from pyxc.capture.core import callers, layouts, lazy_bits, torch_internals
from pyxc.capture.core.state import lock, step
from pyxc.capture.core.storage import is_on_device, storage_of
from pyxc.capture.execution import scheduler, step_boundaries
from pyxc.capture.recording import host, plain_copies, views
from pyxc.capture.recording.recorder import Recorder
from pyxc.lower.aten.promotion import IR_DTYPES
from pyxc.lower.aten.registry import aten, required_lowering
from pyxc.support import stats

_READ_BY_NUMPY = (torch.float32, torch.int64, torch.bool, torch.float64, torch.int32)
_record_copy = Recorder(aten.copy_.default, required_lowering(aten.copy_.default))
_record_conversion = Recorder(aten._to_copy.default, required_lowering(aten._to_copy.default))
_composite_to_copy = torch_internals.composite_kernel(aten._to_copy.default)


def copy_(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    with lock:
        if step.ended_at and is_on_device(target):
            scheduler.flush(wait=False)
        if not is_on_device(target):
            with torch_internals.plain_cpu():
                value = host.read(source)
                host.copy(target, value) if target.is_cpu else target.copy_(value)
        elif lazy_bits.are_set(target):
            value = torch.empty_like(lazy_bits.as_stored(target)).copy_(source)
            lazy_bits.as_stored(target).copy_(lazy_bits.applied(target, value))
        elif not isinstance(source, torch.Tensor) or not is_on_device(source):
            with torch_internals.plain_cpu():
                _upload(target, source)
        elif _copies_whole_storage(target, source):
            held = storage_of(source)
            assert held.node is not None
            assert held.layout is not None
            # The copy gets its own node, so that later graphs see it as a separate input.
            storage_of(target).assign(
                held.node.twin() if held.node.buffer else held.node, held.layout
            )
        else:
            _record_copy(target, source)
    return target


def _copies_whole_storage(target: torch.Tensor, source: torch.Tensor) -> bool:
    """Whether the target can just share the source's contents, as in `deepcopy`'s byte copy."""
    layout, held = layouts.layout_of(source), storage_of(source)
    return (
        held.node is not None
        and layout == layouts.layout_of(target)
        and held.size == storage_of(target).size
        and layouts.fills(layout, held.size)
        and not lazy_bits.are_set(source)
    )


def to_copy(tensor: torch.Tensor, **options: Any) -> Any:
    """`_to_copy` without `non_blocking`, which would ask for pinned memory."""
    if torch.nn.parameter.is_lazy(tensor):
        # A lazy module's weight is empty, and raises if asked for its shape.
        tensor = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    if (moved := plain_copies.moved(tensor, options)) is not None:
        return moved
    dtype, place = options.get("dtype"), tensor.device
    stays = options.get("device", place) == place and options.get("layout") in (None, torch.strided)
    if stays and dtype is not tensor.dtype and dtype in IR_DTYPES and tensor.dtype in IR_DTYPES:
        return _record_conversion(tensor, dtype=dtype, memory_format=options.get("memory_format"))
    return _composite_to_copy(tensor, **options | {"non_blocking": False})


def item(tensor: torch.Tensor) -> Any:
    with lock:
        storage, dtype = storage_of(tensor), tensor.dtype
        # A loss or a flag is a whole storage, and numpy reads it without any of PyTorch's calls.
        if dtype in _READ_BY_NUMPY and storage.size == dtype.itemsize and not tensor.is_neg():
            scheduler.compute(storage)
            node = storage.node
            if node and node.buffer and node.type.dtype is IR_DTYPES[dtype] and tensor.numel():
                stats.count_at("host_reads", callers.line())
                return node.buffer.array.item()
        with torch_internals.plain_cpu():
            return host.read(tensor).item()


def _upload(target: torch.Tensor, source: Any) -> None:
    """Broadcasts and converts on the host, where PyTorch also checks the call."""
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, dtype=torch.float64 if isinstance(source, float) else None)
    if any(size > 1 and not by for size, by in zip(target.shape, target.stride(), strict=True)):
        torch.empty_strided(target.shape, target.stride(), device="cpu").copy_(source)
    storage, layout = storage_of(target), layouts.layout_of(target)
    is_whole = layouts.fills(layout, storage.size)
    is_typed = is_whole or not views.is_reinterpreted(storage, target.dtype)
    if layouts.is_compilable(target.shape, target.dtype) and is_typed:
        views.write(target, storage, layout, host.upload(source.expand(target.shape), target.dtype))
        if storage.node is not None and storage.node.call is not None and not is_whole:
            step_boundaries.note_call(storage.node.call)
    else:
        memory = host.contents(storage).clone()
        host.view_like(target, memory).copy_(source)
        host.replace_contents(storage, memory, layout)
