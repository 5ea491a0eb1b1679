"""Has what a script asks of CUDA go to the device. Only `pyxc launch` installs this.

A `torch.device("cuda")` stays what it is, and is translated where it is used. PyTorch's own modules
still see that there is no CUDA, or they would call its runtime.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import wrapt

from pyxc.capture.core import torch_internals
from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import NAME
from pyxc.capture.device import device_module
from pyxc.lower.aten import schemas

_Original = Callable[..., Any]
# These take a device, and are not ATen ops.
_CONSTRUCTORS = ("tensor", "as_tensor", "asarray", "new_tensor")


def install() -> None:
    # PyTorch lists its factories once, and must find its own functions.
    torch_internals.factories_of_the_default_device()
    for name in {*_CONSTRUCTORS, *schemas.names_taking_a_device()}:
        for owner in (torch, torch.Tensor):
            if name != "to" and inspect.isroutine(factory := getattr(owner, name, None)):
                setattr(owner, name, _translating_keyword(factory))
    takers: Any = (
        (torch.Tensor, "to"),
        (torch.nn.Module, "to"),
        (torch.autocast, "__init__"),
        (torch.GradScaler, "__init__"),
        (torch, "set_default_device"),
        (torch, "get_device_module"),
        (type(torch.Generator), "__call__"),
        (type(torch.Event), "__call__"),
        (torch_internals.DeviceContext, "__init__"),
    )
    for owner, name in takers:
        setattr(owner, name, _translating(getattr(owner, name)))
    torch.set_autocast_dtype(NAME, torch.get_autocast_dtype("cuda"))
    torch.Tensor.cuda = _cuda  # type: ignore[method-assign, assignment]
    torch.serialization.register_package(19, lambda _: None, _restore)
    for name, ours in vars(device_module).items():
        if not name.startswith("_") and callable(ours) and hasattr(torch.cuda, name):
            setattr(torch.cuda, name, _for_users(getattr(torch.cuda, name), ours))
    wrapt.wrap_function_wrapper(torch.distributed, "init_process_group", _without_nccl)


def translated(value: Any) -> Any:
    """Any of CUDA's devices is the one pyxc device. The name of the type stays a name."""
    if isinstance(value, torch.device):
        return device_state.device if value.type == "cuda" else value
    return NAME if isinstance(value, str) and value.partition(":")[0] == "cuda" else value


def _as_device(value: Any) -> Any:
    return device_state.device if type(value) is int else translated(value)


def _translating_keyword(factory: _Original) -> _Original:
    @functools.wraps(factory)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _as_device(kwargs["device"])
        return factory(*args, **kwargs)

    return call


def _translating(function: _Original) -> _Original:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(translated, args), **{k: translated(x) for k, x in kwargs.items()})

    return call


def _cuda(tensor: torch.Tensor, device: object = None, *args: Any, **kwargs: Any) -> torch.Tensor:
    return tensor.to(device_state.device, None, *args, **kwargs)


def _restore(storage: Any, location: str) -> Any:
    """It comes before PyTorch's own way to load a storage that is meant for CUDA."""
    return storage.to(device=device_state.device) if translated(location) == NAME else None


def _for_users(original: Any, ours: Any) -> Any:
    def is_for_pytorch() -> bool:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        return str(caller).partition(".")[0] == "torch"

    if isinstance(original, type):
        return ours if original.__name__ in ("Event", "Stream", "device") else original

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (original if is_for_pytorch() else ours)(*args, **kwargs)

    return call


def _without_nccl(original: _Original, _: object, args: Sequence[Any], kwargs: Any) -> Any:
    def backend(value: Any) -> Any:
        return NAME if isinstance(value, str) and value == "nccl" else translated(value)

    return original(*map(backend, args), **{key: backend(x) for key, x in kwargs.items()})
