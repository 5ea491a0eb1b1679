"""Pinned memory, which a Python device cannot provide and does not need. Ordinary memory is marked.

The mark matters: FSDP pins a weight again if it looks unpinned, and then trains a copy of it.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.core import native_internals, torch_internals
from pyxc.capture.device import vtables
from pyxc.lower.aten.registry import aten

_Test = Callable[[torch.UntypedStorage], bool]


@functools.cache
def install() -> torch.library.Library:
    kernels: dict[Any, Callable[..., Any]] = {aten._pin_memory.default: _pinned_copy}
    tests: list[_Test] = [lambda memory: hasattr(memory, "pyxc_pinned")]
    if sys.platform == "linux":
        tests.append(_lend_allocator())
    else:
        # This serves a factory's `pin_memory=True` anywhere, but slows every CPU allocation.
        for op in (aten.empty.memory_format, aten.empty_strided.default):
            kernels[op] = functools.partial(_allocate, torch_internals.cpu_kernel(op))
    kernels[aten.is_pinned.default] = functools.partial(_is_pinned, tests)
    library = torch.library.Library("aten", "IMPL")
    for op, kernel in kernels.items():
        torch_internals.override(library, op, kernel, "CPU")
    return library


def _lend_allocator() -> _Test:
    """Has the device's hooks name an allocator that nothing else uses, which is then the mark."""
    hooks, getter, allocator = native_internals.addresses_for_pinning()
    vtables.override(hooks, {native_internals.PINNED_ALLOCATOR_SLOT: getter})
    with torch_internals.plain_cpu():
        sample = torch.empty(1, device="cpu", pin_memory=True).untyped_storage()
    return native_internals.allocator_test(sample, allocator)


def _allocate(
    original: Callable[..., Any], *args: Any, pin_memory: Any = None, **options: Any
) -> Any:
    tensor = original(*args, **options)
    return _marked(tensor) if pin_memory else tensor


def _pinned_copy(tensor: torch.Tensor, device: object = None) -> torch.Tensor:
    return _marked(tensor.clone())


def _marked(tensor: torch.Tensor) -> torch.Tensor:
    tensor.untyped_storage().pyxc_pinned = True  # type: ignore[attr-defined]
    return tensor


def _is_pinned(tests: list[_Test], tensor: torch.Tensor, device: object = None) -> bool:
    return any(test(tensor.untyped_storage()) for test in tests)
