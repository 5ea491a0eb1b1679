"""Pinned memory, which a Python device cannot provide and does not need. Ordinary memory is marked.

The mark matters: FSDP pins a weight again if it looks unpinned, and then trains a copy of it.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.core import torch_internals
from pyxc.lower.aten.registry import aten


@functools.cache
def install() -> torch.library.Library:
    return _on_cpu({aten._pin_memory.default: _pinned_copy, aten.is_pinned.default: _is_pinned})


@functools.cache
def serve_allocations() -> torch.library.Library:
    """Supports pinned allocation, for DDP's `find_unused_parameters`.

    This slows every CPU allocation, so it is installed only once a process group is in use.
    """
    ops = (aten.empty.memory_format, aten.empty_strided.default)
    return _on_cpu({op: functools.partial(_allocate, torch_internals.cpu_kernel(op)) for op in ops})


def _on_cpu(kernels: dict[Any, Callable[..., Any]]) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    for op, kernel in kernels.items():
        torch_internals.override(library, op, kernel, "CPU")
    return library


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


def _is_pinned(tensor: torch.Tensor, device: object = None) -> bool:
    return hasattr(tensor.untyped_storage(), "pyxc_pinned")
