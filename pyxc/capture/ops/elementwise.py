"""Kernels for elementwise ops whose schemas do not lead to their functional forms."""

from collections.abc import Callable
from typing import Any

import torch

from pyxc.lower.aten.registry import aten
from pyxc.lower.aten.schemas import Overload


def _rrelu(
    x: torch.Tensor,
    noise: torch.Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> torch.Tensor:
    """It returns one result, and writes another to `noise`."""
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)
    draw = aten.rrelu_with_noise_functional.default
    results: tuple[torch.Tensor, torch.Tensor] = draw(x, noise, lower, upper, training, generator)
    result, slopes = results
    # Through `.data`, since autograd has saved this tensor and must not see a new version.
    noise.data.copy_(slopes)
    return result


KERNELS: dict[Overload, Callable[..., Any]] = {
    aten.rrelu_with_noise.default: _rrelu,
    aten.rrelu_with_noise_.default: lambda x, *rest: x.copy_(_rrelu(x, *rest)),
    aten.polygamma_.default: lambda x, order: torch.polygamma(order, x, out=x),
    aten.__ilshift__.Tensor: aten.bitwise_left_shift_.Tensor,
    aten.__ilshift__.Scalar: aten.bitwise_left_shift_.Tensor_Scalar,
    aten.__irshift__.Tensor: aten.bitwise_right_shift_.Tensor,
    aten.__irshift__.Scalar: aten.bitwise_right_shift_.Tensor_Scalar,
}
