"""Registers the device with PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture import autograd, device_module, kernels, rng, storage, torch_internals
from pyxc.errors import PyxcError
from pyxc.settings import config, values_of


def device(target: str | None) -> torch.device:
    if target is not None:
        config.target = target
    values_of(config)  # A bad variable should raise here, not in the middle of a step.
    with storage.lock:
        return _register()


@functools.cache
def _register() -> torch.device:
    taken_by = torch_internals.backend_name()
    if taken_by != "privateuseone":
        raise PyxcError(f"PyTorch has room for one custom device, and {taken_by!r} has taken it")
    torch_internals.register_backend(storage.NAME, device_module, autograd.DeviceGuard())
    registered = torch.device(storage.NAME, 0)
    storage.use_device(registered)
    kernels.install()
    torch_internals.wrap_backward_engine(autograd.guard_engine)
    torch_internals.wrap_tensor_formatter(_format_on_cpu)
    _allocate_bare_storages()
    # A `torch.manual_seed` that came before the device counts for it too.
    rng.manual_seed(torch.initial_seed())
    return registered


def _format_on_cpu(format_tensor: Callable[..., str]) -> Callable[..., str]:
    """PyTorch formats with a dozen ops and host reads, each of which would be compiled."""

    def format_anywhere(tensor: torch.Tensor, indent: int) -> str:
        return format_tensor(tensor.cpu() if storage.is_on_device(tensor) else tensor, indent)

    return format_anywhere


def _allocate_bare_storages() -> None:
    """`deepcopy` and `torch.load` make storages directly, and crash for want of an allocator."""
    storage_type: Any = torch.UntypedStorage
    allocate = storage_type.__new__

    def allocate_anywhere(cls: type, *args: Any, **kwargs: Any) -> Any:
        place = kwargs.get("device")
        if place is None or torch.device(place).type != storage.NAME:
            return allocate(cls, *args, **kwargs)
        on_host = allocate(cls, *args)
        as_bytes = torch.empty(on_host.nbytes(), dtype=torch.uint8, device=place)
        if args and not isinstance(args[0], int):
            as_bytes.untyped_storage().copy_(on_host)
        return as_bytes.untyped_storage()

    storage_type.__new__ = staticmethod(allocate_anywhere)
    storage_type.new = lambda self: torch.UntypedStorage(device=self.device)
