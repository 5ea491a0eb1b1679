"""`fused=True` for Adam and AdamW, which Hugging Face's `Trainer` asks for by default."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyxc.lower.aten.registry import aten

# `_foreach` scalars are run-time inputs, so a learning-rate schedule causes no recompile.
_foreach_mul: Callable[..., Any] = torch._foreach_mul


def _step(
    is_decoupled: bool,
    weights: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    peaks: list[Tensor],
    steps: list[Tensor],
    *,
    lr: float | Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    def times(x: Tensor, factor: float | Tensor) -> Tensor:
        return x * factor if isinstance(factor, Tensor) else _foreach_mul([x], factor)[0]

    def store(target: Tensor, new: Tensor) -> Tensor:
        target.copy_(new if found_inf is None else torch.where(found_inf == 1, target, new))
        return new

    if isinstance(lr, Tensor):
        lr = lr.reshape(())
    for at, step in enumerate(steps):
        wide = torch.promote_types(weights[at].dtype, torch.float32)
        weight, grad, mean, square = (
            each[at].to(wide) for each in (weights, grads, means, squares)
        )
        if grad_scale is not None:
            grad = store(grads[at], grad / grad_scale)
        grad = -grad if maximize else grad
        if is_decoupled and weight_decay:
            # The rate is a scalar of its own, which `pyxc.jit` can follow.
            weight = weight - times(times(weight, weight_decay), lr)
        elif weight_decay:
            grad = grad + times(weight, weight_decay)
        mean = store(means[at], mean + times(grad - mean, 1 - beta1))
        square = store(squares[at], times(square, beta2) + times(grad * grad, 1 - beta2))
        if amsgrad:
            square = store(peaks[at], torch.maximum(peaks[at].to(wide), square))
        # `1 - beta**step`, without its cancellation.
        logs = (math.log(beta) if beta else -math.inf for beta in (beta1, beta2))
        first, second = (-times(step.to(wide), log).expm1() for log in logs)
        store(weights[at], weight - times(mean / first, lr) / ((square / second).sqrt() + eps))


KERNELS = {
    op: functools.partial(_step, packet is aten._fused_adamw_)
    for packet in (aten._fused_adam_, aten._fused_adamw_)
    for op in (packet.default, packet.tensor_lr)
}
