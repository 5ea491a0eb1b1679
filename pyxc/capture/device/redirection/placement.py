"""The calls that make something on a device, or move it there."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor

from pyxc.capture.core import torch_internals
from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import NAME
from pyxc.capture.device.redirection.wrappers import Function, replace, translated, translating
from pyxc.lower.aten import schemas

# These take a device, and are not ATen ops.
_CONSTRUCTORS = """
    tensor as_tensor asarray new_tensor from_dlpack nested_nested_tensor nested_as_nested_tensor
    """.split()


def install() -> None:
    # PyTorch lists its factories once, and must find its own functions.
    torch_internals.factories_of_the_default_device()
    for owner, name in list(_factories()):
        replace(owner, name, _translating_keyword)
    for owner in (torch.Tensor, torch.nn.Module):
        replace(owner, "to", _translating_destination)
    takers: Any = (
        (torch, "set_default_device"),
        (torch, "get_device_module"),
        (type(torch.Generator), "__call__"),
        (type(torch.Event), "__call__"),
        (torch_internals.DeviceContext, "__init__"),
    )
    for owner, name in takers:
        replace(owner, name, translating)
    # `torch.compile` traces with the second.
    for owner in (torch.Tensor, FunctionalTensor):
        replace(owner, "cuda", _moving)
    # A storage's `cuda` calls this.
    replace(torch.UntypedStorage, "to", _translating_keyword)
    torch.serialization.register_package(19, lambda _: None, _restore)


def _factories() -> Iterator[tuple[Any, str]]:
    for name in {*_CONSTRUCTORS, *schemas.names_taking_a_device()} - {"to"}:
        places: list[tuple[Any, str]] = [(torch, name), (torch.Tensor, name)]
        # The op `fft_fftfreq` is the function `torch.fft.fftfreq`.
        prefix, _, rest = name.partition("_")
        if inspect.ismodule(module := vars(torch).get(prefix)):
            places.append((module, rest))
        yield from (each for each in places if inspect.isroutine(getattr(*each, None)))


def _as_device(value: Any) -> Any:
    return device_state.device if type(value) is int else translated(value)


def _translating_keyword(factory: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _as_device(kwargs["device"])
        return factory(*args, **kwargs)

    return call


def _translating_destination(to: Function) -> Function:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _as_device(kwargs["device"])
        return to(self, *map(_as_device, args[:1]), *args[1:], **kwargs)

    return call


def _moving(_: Function) -> Function:
    def call(tensor: Any, device: object = None, *args: Any, **kwargs: Any) -> Any:
        return tensor.to(device_state.device, None, *args, **kwargs)

    return call


def _restore(storage: Any, location: str) -> Any:
    """It comes before PyTorch's own way to load a storage that is meant for CUDA."""
    return storage.to(device=device_state.device) if translated(location) == NAME else None
