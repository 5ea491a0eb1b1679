"""The steps of `nn.SyncBatchNorm`, for which PyTorch has no CPU kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyxc.lower.aten.registry import aten


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.dim() - 2))


def _statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _joined_statistics(
    x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """The arguments have a row for each rank."""
    counts = counts.to(means.dtype)[:, None]
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    variances = (inverse_deviations.square().reciprocal() - eps).clamp_min(0)
    squares = ((variances + (means - mean).square()) * counts).sum(0)
    for running, new in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * _wide(running) + momentum * new)
    return mean, (squares / total + eps).rsqrt()


def _normalized(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_deviation: Tensor,
    eps: float,
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    result = (x - _by_channel(mean, x)) * _by_channel(scale, x)
    return (result if bias is None else result + _by_channel(bias, x)).to(x.dtype)


def _gradient_sums(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    *_: bool,
) -> tuple[Tensor, ...]:
    """The two sums that the ranks add up, then the gradients of the weight and the bias."""
    plain = _wide(grad).sum(_other_axes(x))
    centred = (grad * (x - _by_channel(mean, x))).sum(_other_axes(x))
    dtype = mean.dtype if weight is None else weight.dtype
    return plain, centred, (centred * inverse_deviation).to(dtype), plain.to(dtype, copy=True)


def _input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _by_channel(centred * inverse_deviation.square() / total, x)
    rest = grad - _by_channel(plain / total, x) - (x - _by_channel(mean, x)) * slope
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    return (rest * _by_channel(scale, x)).to(x.dtype)


KERNELS: dict[Any, Callable[..., Any]] = {
    aten.batch_norm_stats.default: _statistics,
    aten.batch_norm_gather_stats_with_counts.default: _joined_statistics,
    aten.batch_norm_elemt.default: _normalized,
    aten.batch_norm_backward_reduce.default: _gradient_sums,
    aten.batch_norm_backward_elemt.default: _input_gradient,
}
