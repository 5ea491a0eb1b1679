"""Tensor subclasses that wrap plain tensors, as a quantized weight wraps its codes and scales."""

from collections.abc import Callable, Iterator
from typing import Any

import torch


def is_wrapper(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and hasattr(value, "__tensor_flatten__")


def inner_tensors(tensor: Any, path: str = "") -> dict[str, torch.Tensor]:
    """The plain tensors in it, by paths that extend its own. A plain tensor holds itself."""
    if not is_wrapper(tensor):
        return {path: tensor}
    inner = dict[str, torch.Tensor]()
    for name in tensor.__tensor_flatten__()[0]:
        inner |= inner_tensors(getattr(tensor, name), f"{path}.{name}")
    return inner


def rebuilder(tensor: Any) -> Callable[[Iterator[Any]], Any]:
    """A function that makes such a tensor around others, in the order of `inner_tensors`."""
    if not is_wrapper(tensor):
        return next
    names, context = tensor.__tensor_flatten__()
    parts = {name: rebuilder(getattr(tensor, name)) for name in names}
    unflatten, shape, strides = type(tensor).__tensor_unflatten__, tensor.shape, tensor.stride()
    return lambda plain: unflatten(
        {name: rebuild(plain) for name, rebuild in parts.items()}, context, shape, strides
    )


def quantized_parts(held: Any) -> list[torch.Tensor]:
    """What is a weight, yet no plain `nn.Parameter`, in a module's parameter or buffer.

    That is the inner tensors of a parameter, and a buffer of 8-bit codes such as PT2E makes.
    """
    if is_wrapper(held):
        # A `DTensor` lists its mesh among its parts.
        parts = filter(torch.is_tensor, inner_tensors(held).values())
        return list(parts) if isinstance(held, torch.nn.Parameter) else []
    return [held] if type(held) is torch.Tensor and held.dtype in (torch.int8, torch.uint8) else []
