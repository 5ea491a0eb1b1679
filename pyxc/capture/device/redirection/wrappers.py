"""Putting a function in the place of one of PyTorch's, and translating its arguments."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.jit import _builtins

from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import NAME

Function = Callable[..., Any]


def replace(owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
    """Pickle and TorchScript take the wrapper for the function that it replaces."""
    original = getattr(owner, name)
    wrapper: Any = functools.wraps(original)(wrap(original))
    if isinstance(owner, type):
        wrapper.__module__, wrapper.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    builtins: Any = _builtins
    if op := builtins._find_builtin(original):
        builtins._register_builtin(wrapper, op)
    setattr(owner, name, wrapper)


def translated(value: Any) -> Any:
    """Any of CUDA's devices is the one pyxc device. The name of the type stays a name."""
    if isinstance(value, torch.device):
        # `torch.device(1)` has the type of the accelerator.
        return device_state.device if value.type in ("cuda", NAME) else value
    return NAME if isinstance(value, str) and value.partition(":")[0] == "cuda" else value


def translating(function: Function, translate: Function = translated) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(translate, args), **{k: translate(x) for k, x in kwargs.items()})

    return call


def replace_for_users(owner: Any, name: str, ours: Function) -> None:
    """PyTorch's own modules still reach the original."""

    def wrap(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return (original if _is_pytorchs(sys._getframe(1)) else ours)(*args, **kwargs)

        return call

    replace(owner, name, wrap)


def _is_pytorchs(caller: FrameType) -> bool:
    names = caller.f_globals
    if names.get("__name__") == "torch._dynamo.variables.torch" and "tx" in caller.f_locals:
        # `torch.compile` makes the call for the code that it is tracing.
        names = caller.f_locals["tx"].f_globals
    return str(names.get("__name__")).partition(".")[0] == "torch"
