"""Patches the methods of `torch.UntypedStorage` that would crash on the device.

They allocate, or use the address, behind the dispatcher's back. `deepcopy`, `pickle` and
`torch.load` rely on them. Storages on other devices go to the original methods.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.core.storage import NAME
from pyxc.capture.recording import allocation
from pyxc.errors import Unsupported

_Storage: Any = torch.UntypedStorage


def install() -> None:
    _Storage.__new__ = staticmethod(functools.partial(_allocate, _Storage.__new__))
    _on_the_device("new", lambda storage: _Storage(device=storage.device))
    _on_the_device("_write_file", lambda storage, *args: storage.cpu()._write_file(*args))
    _on_the_device("_set_from_file", _set_from_file)
    _on_the_device("__getitem__", functools.partial(_byte_at, _Storage.__getitem__))
    _on_the_device("resize_", allocation.resize_bare_storage)
    for name in ("share_memory_", "_share_fd_cpu_", "_share_filename_cpu_"):
        _on_the_device(name, _refusal("sharing memory between processes; send a CPU copy instead"))
    _on_the_device("_byteswap", _refusal("swapping bytes; load on the CPU first"))


def _on_the_device(name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(_Storage, name)

    @functools.wraps(original)
    def method(storage: Any, *args: Any, **kwargs: Any) -> Any:
        return (replacement if storage.device.type == NAME else original)(storage, *args, **kwargs)

    setattr(_Storage, name, method)


def _allocate(original: Callable[..., Any], cls: type, *args: Any, **kwargs: Any) -> Any:
    place = kwargs.get("device")
    if place is None or torch.device(place).type != NAME:
        return original(cls, *args, **kwargs)
    on_host = original(cls, *args)
    storage = torch.empty(on_host.nbytes(), dtype=torch.uint8, device=place).untyped_storage()
    return storage.copy_(on_host) if args and not isinstance(args[0], int) else storage


def _set_from_file(storage: Any, *args: Any) -> Any:
    return storage.copy_(_Storage(storage.nbytes())._set_from_file(*args))


def _byte_at(original: Callable[..., Any], storage: Any, index: Any) -> Any:
    if isinstance(index, slice):
        raise Unsupported("the pyxc device does not support slicing a storage; slice a tensor")
    return original(storage, index)


def _refusal(what: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise Unsupported(f"the pyxc device does not support {what}")

    return refuse
