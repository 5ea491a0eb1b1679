"""DDP's `find_unused_parameters` asks for pinned memory, which a Python device cannot provide.

Nothing here needs it, so the CPU's allocations ignore the request. That slows each of them, so it
starts only with a process group.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture import torch_internals
from pyxc.lower.aten.registry import aten


@functools.cache
def install() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    kernels: dict[Any, Callable[..., Any]] = {
        op: functools.partial(_allocate, torch_internals.cpu_kernel(op))
        for op in (aten.empty.memory_format, aten.empty_strided.default)
    }
    kernels[aten.is_pinned.default] = _is_pinned
    for op, kernel in kernels.items():
        torch_internals.override(library, op, kernel, "CPU")
    return library


def _allocate(
    original: Callable[..., Any], *args: Any, pin_memory: Any = None, **options: Any
) -> Any:
    tensor = original(*args, **options)
    if pin_memory:
        tensor.untyped_storage().pyxc_pinned = True
    return tensor


def _is_pinned(tensor: torch.Tensor, device: object = None) -> bool:
    return hasattr(tensor.untyped_storage(), "pyxc_pinned")
