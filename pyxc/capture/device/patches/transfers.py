"""The ways of moving tensors that would reach past the device's kernels."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
import wrapt
from torch.utils._pytree import tree_map_only
from torch.utils.dlpack import DLDeviceType

from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import NAME, is_on_device

_Original = Callable[..., Any]


def install() -> None:
    wrapt.wrap_function_wrapper(torch.nn.DataParallel, "scatter", _scatter)
    wrapt.wrap_function_wrapper(torch.Tensor, "__dlpack__", _dlpack)
    wrapt.wrap_function_wrapper(torch.Tensor, "__dlpack_device__", _dlpack_device)
    for owner in (torch, torch.utils.dlpack):
        wrapt.wrap_function_wrapper(owner, "to_dlpack", _to_dlpack)


def _to_device(tree: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.to(device_state.device), tree)


def _scatter(original: _Original, parallel: Any, args: Sequence[Any], kwargs: Any) -> Any:
    if parallel.src_device_obj.type != NAME or len(parallel.device_ids) != 1:
        return original(*args, **kwargs)
    inputs, named = _to_device(args[:2])
    return (inputs,), (named or {},)


def _dlpack(original: _Original, tensor: torch.Tensor, args: Sequence[Any], kwargs: Any) -> Any:
    """A device tensor may have no memory yet, so the consumer gets a copy on the CPU."""
    if not is_on_device(tensor):
        return original(*args, **kwargs)
    if kwargs.get("copy") is False:
        raise BufferError("a pyxc tensor goes through DLPack only as a copy; leave out copy=False")
    return tensor.cpu().__dlpack__(*args, **kwargs)


def _to_dlpack(original: _Original, _: object, args: Sequence[Any], kwargs: Any) -> Any:
    args = [each.cpu() if torch.is_tensor(each) and is_on_device(each) else each for each in args]
    return original(*args, **kwargs)


def _dlpack_device(original: _Original, tensor: torch.Tensor, *_: object) -> Any:
    return (DLDeviceType.kDLCPU, 0) if is_on_device(tensor) else original()


def serve_safetensors(module: ModuleType) -> None:
    """`load_file` looks this name up at each call, so it need not be imported after the device."""
    wrapt.wrap_function_wrapper(module, "safe_open", _safe_open)


def _safe_open(original: _Original, _: object, args: Sequence[Any], kwargs: Any) -> Any:
    if not str(kwargs.get("device")).startswith(NAME):
        return original(*args, **kwargs)
    return _MovingReader(original(*args, **kwargs | {"device": "cpu"}))


class _MovingReader(wrapt.ObjectProxy):  # type: ignore[misc]
    def __enter__(self) -> "_MovingReader":
        return self

    def get_tensor(self, name: str) -> Any:
        return _to_device(self.__wrapped__.get_tensor(name))

    def get_tensors(self) -> Any:
        return _to_device(self.__wrapped__.get_tensors())
