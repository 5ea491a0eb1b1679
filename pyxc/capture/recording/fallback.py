"""Runs an op that pyxc cannot compile on PyTorch's CPU kernel."""

from collections.abc import Sequence
from typing import Any

import torch

from pyxc.capture.core import arguments, callers, layouts, rng, torch_internals
from pyxc.capture.core.state import lock
from pyxc.capture.core.storage import NAME, Storage, storage_of
from pyxc.capture.recording import allocation, host
from pyxc.errors import Unsupported
from pyxc.lower.aten import schemas
from pyxc.lower.aten.schemas import Overload
from pyxc.settings import config
from pyxc.support import stats

_warned: set[str] = set()

# These write arguments that their schemas declare read-only.
_UNDECLARED_WRITES = {
    "aten::native_batch_norm": ("running_mean", "running_var"),
    "aten::batch_norm_update_stats": ("running_mean", "running_var"),
}


def kernel(op: Overload, *args: Any, **kwargs: Any) -> Any:
    with lock:
        return fall_back(op, schemas.in_order(op, args, kwargs), "it has no lowering")


def fall_back(op: Overload, values: Sequence[Any], reason: str) -> Any:
    arguments.require_one_device(op, values)
    note(schemas.qualified_name(op), reason)
    return _run_on_cpu(op, values)


def note(name: str, reason: str) -> None:
    """Counts a fallback, and warns or raises as the setting says."""
    if config.fallback == "error":
        raise Unsupported(f"{name} would fall back to the CPU, and PYXC_FALLBACK=error: {reason}")
    if config.fallback == "warn" and name not in _warned:
        _warned.add(name)
        callers.warn(f"pyxc runs {name} on the CPU: {reason}")
    stats.count_at(name, callers.line())


def _run_on_cpu(op: Overload, values: Sequence[Any]) -> Any:
    """Runs on copies of whole storages, so that the kernel sees the same strides and overlaps."""
    names = schemas.argument_names(op)
    undeclared = _UNDECLARED_WRITES.get(schemas.qualified_name(op), ())
    written = arguments.written_tensors(op, values)
    written += arguments.tensors_in([values[names.index(name)] for name in undeclared])
    copied = {storage_of(tensor) for tensor in written if not tensor.is_cpu}
    memories: dict[Storage, torch.Tensor] = {}
    twins: dict[int, torch.Tensor] = {}
    originals: dict[int, torch.Tensor] = {}

    def twin(tensor: torch.Tensor) -> torch.Tensor:
        storage = storage_of(tensor)
        if storage not in memories:
            memory = host.contents(storage)
            # A custom op may keep its arguments, whose memory pyxc will reuse.
            is_shared = storage not in copied and op.namespace == "aten"
            memories[storage] = memory if is_shared else memory.clone()
        if id(tensor) not in twins:
            twins[id(tensor)] = host.view_like(tensor, memories[storage])
            originals[id(twins[id(tensor)])] = tensor
        return twins[id(tensor)]

    def to_device(result: torch.Tensor) -> torch.Tensor:
        original = originals.get(id(result))
        is_written = any(original is each for each in written)
        return original if original is not None and is_written else upload(result)

    with torch_internals.plain_cpu():
        on_cpu = arguments.moved_to_cpu(twin, values)
        with rng.seeding_the_cpu(op):
            results = arguments.call(op, on_cpu)
        for tensor in written:
            if id(tensor) in twins:
                _write_back(tensor, twins[id(tensor)])
        return arguments.map_tensors(to_device, results)


def _write_back(tensor: torch.Tensor, twin: torch.Tensor) -> None:
    layout = layouts.layout_of(twin)
    if layout != layouts.layout_of(tensor):
        allocation.resize(tensor, twin.shape, twin.stride())
    host.replace_contents(storage_of(tensor), host.memory_of(twin), layout)


def upload(result: torch.Tensor) -> torch.Tensor:
    if result.is_sparse:
        return result.to(NAME)
    if result.layout is not torch.strided or result.is_nested or result.is_quantized:
        raise Unsupported(allocation.LAYOUTS_HELD)
    layout = layouts.layout_of(result)
    tensor = allocation.empty_strided(result.shape, result.stride(), dtype=result.dtype)
    memory = host.memory_of(result)[result.storage_offset() * result.itemsize :]
    host.replace_contents(storage_of(tensor), memory, layout)
    torch_internals.copy_lazy_bits(result, tensor)
    return tensor
