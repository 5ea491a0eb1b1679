"""Decompositions of the window functions, whose own kernels write in place and cannot be traced."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyxc.lower.aten.registry import aten
from pyxc.lower.aten.schemas import Overload


def _hamming(angle: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha - beta * angle.cos()


# Each takes an angle that goes from 0 to 2π across the window.
_SHAPES: dict[Any, Callable[..., Tensor]] = {
    aten.bartlett_window: lambda angle: 1 - (angle / math.pi - 1).abs(),
    aten.blackman_window: lambda angle: 0.08 * (2 * angle).cos() - 0.5 * angle.cos() + 0.42,
    aten.hamming_window: _hamming,
    aten.hann_window: functools.partial(_hamming, alpha=0.5, beta=0.5),
}


def decompositions() -> dict[Overload, Callable[..., Tensor]]:
    return {
        getattr(packet, name): functools.partial(_window, shape)
        for packet, shape in _SHAPES.items()
        for name in packet.overloads()
        if not name.endswith("out")
    }


def _window(
    shape: Callable[..., Tensor], length: int, periodic: bool = True, *rest: float, **options: Any
) -> Tensor:
    dtype, device = options.get("dtype") or torch.get_default_dtype(), options.get("device")
    if length <= 1:
        return torch.ones(length, dtype=dtype, device=device)
    places = torch.arange(length, dtype=torch.promote_types(dtype, torch.float32), device=device)
    return shape(places * (2 * math.pi / (length if periodic else length - 1)), *rest).to(dtype)
