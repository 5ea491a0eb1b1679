"""Layer, group, batch and weight norm, and their gradients."""

from collections.abc import Sequence
from typing import Any

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import along_channels, conformed
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering

Optional = Value | None


def _spread(statistic: Value, like: Value, axes: Sequence[int]) -> Value:
    """Repeats a statistic over the axes that it was taken along."""
    kept = ops.other_axes(like.rank, axes)
    squeezed = ops.reshape(cast(statistic, like.dtype), (like.shape[axis] for axis in kept))
    return ops.broadcast(squeezed, like.shape, kept)


def _shrink(count: Dim) -> float:
    """A sum of huge values may overflow, where the CPU's mean does not. A power of two is exact."""
    return 2.0 ** -(count.bit_length() if isinstance(count, int) else 32)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    shrink = _shrink(count := product(x.shape[axis] for axis in axes))
    mean = ops.sum_(x * shrink, axes) / (ops.scalar(count, x.dtype) * shrink)
    centered = x - _spread(mean, x, axes)
    return mean, ops.mean(centered * centered, axes)


def _normalized(x: Value, mean: Value, inverse_std: Value, axes: Sequence[int]) -> Value:
    return (x - _spread(mean, x, axes)) * _spread(inverse_std, x, axes)


def _through_statistics(grad: Value, normalized: Value, axes: Sequence[int]) -> Value:
    """Subtracts from a gradient the terms that flow through the mean and the variance."""
    along_mean = _spread(ops.mean(grad, axes), grad, axes)
    along_variance = _spread(ops.mean(grad * normalized, axes), grad, axes)
    return grad - along_mean - normalized * along_variance


def _typed(out: Out, results: Sequence[Value], wanted: Sequence[bool] | None = None) -> list[Value]:
    kept = [each for index, each in enumerate(results) if wanted is None or wanted[index]]
    return [
        ops.reshape(cast(each, type_.dtype), type_.shape)
        for each, type_ in zip(kept, out.types, strict=True)
    ]


@lowering(aten.native_layer_norm.default)
def layer_norm(
    out: Out, x: Value, shape: Sequence[int], weight: Optional, bias: Optional, eps: float
) -> list[Value]:
    x, axes = widen(x), range(x.rank - len(shape), x.rank)
    mean, variance = _moments(x, axes)
    inverse_std = prims.rsqrt(variance + eps)
    y = _normalized(x, mean, inverse_std, axes)
    y = y if weight is None else y * cast(weight, y.dtype)
    y = y if bias is None else y + cast(bias, y.dtype)
    return _typed(out, [y, mean, inverse_std])


@lowering(aten.layer_norm.default)
def layer_norm_alone(
    out: Out, x: Value, shape: Sequence[int], weight: Optional, bias: Optional, eps: float, _: bool
) -> Value:
    statistics = out.type.with_shape((*x.shape[: x.rank - len(shape)], *[1] * len(shape)))
    return layer_norm(Out((out.type, statistics, statistics)), x, shape, weight, bias, eps)[0]


@lowering(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    out: Out,
    grad: Value,
    x: Value,
    shape: Sequence[int],
    mean: Value,
    inverse_std: Value,
    weight: Optional,
    bias: Optional,
    wanted: Sequence[bool],
) -> list[Value]:
    grad, x = widen(grad), widen(x)
    rows, axes = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    normalized = _normalized(x, mean, inverse_std, axes)
    scaled = grad if weight is None else grad * cast(weight, x.dtype)
    grad_x = _through_statistics(scaled, normalized, axes) * _spread(inverse_std, x, axes)
    return _typed(out, [grad_x, ops.sum_(grad * normalized, rows), ops.sum_(grad, rows)], wanted)


@lowering(aten.native_group_norm.default)
def group_norm(
    out: Out, x: Value, weight: Optional, bias: Optional, n: Dim, c: Dim, space: Dim, *rest: Any
) -> list[Value]:
    (groups, eps), x = rest, _by_channel(x, n, c, space)
    shrink = _shrink(c // groups * space)
    mean = _group_means(_channel_sums(x * shrink), groups, space) / shrink
    centered = x - _for_each_element(mean, x)
    variance = _group_means(_channel_sums(centered * centered), groups, space)
    inverse_std = prims.rsqrt(variance + eps)
    y = centered * _for_each_element(inverse_std, x)
    y = y if weight is None else y * along_channels(cast(weight, y.dtype), y)
    y = y if bias is None else y + along_channels(cast(bias, y.dtype), y)
    return _typed(out, [y, mean, inverse_std])


@lowering(aten.native_group_norm_backward.default)
def group_norm_backward(
    out: Out, grad: Value, x: Value, mean: Value, inverse_std: Value, weight: Optional, *rest: Any
) -> list[Value]:
    n, c, space, groups, wanted = rest
    x = _by_channel(x, n, c, space)
    grad = ops.reshape(widen(grad), x.shape)
    mean, inverse_std = (ops.reshape(cast(e, x.dtype), (n, groups)) for e in (mean, inverse_std))
    normalized = (x - _for_each_element(mean, x)) * _for_each_element(inverse_std, x)
    sums = [_channel_sums(grad * normalized), _channel_sums(grad)]

    def scaled(each: Value) -> Value:
        return each if weight is None else each * along_channels(cast(weight, x.dtype), each)

    along_variance, along_mean = (
        _for_each_element(_group_means(scaled(each), groups, space), x) for each in sums
    )
    grad_x = scaled(grad) - along_mean - normalized * along_variance
    grad_x = grad_x * _for_each_element(inverse_std, x)
    return _typed(out, [grad_x, *(ops.sum_(each, [0]) for each in sums)], wanted)


def _by_channel(x: Value, n: Dim, c: Dim, space: Dim) -> Value:
    """An image keeps its axes, and is summed one channel at a time, so it may be channels-last."""
    return widen(x if x.shape[:2] == (n, c) else ops.reshape(x, (n, c, space)))


def _channel_sums(x: Value) -> Value:
    return ops.sum_(x, range(2, x.rank))


def _group_means(sums: Value, groups: int, space: Dim) -> Value:
    grouped = ops.reshape(sums, (sums.shape[0], groups, sums.shape[1] // groups))
    return ops.sum_(grouped, [2]) / cast(grouped.shape[2] * space, sums.dtype)


def _for_each_element(per_group: Value, x: Value) -> Value:
    repeated = ops.broadcast(
        per_group, (*per_group.shape, x.shape[1] // per_group.shape[1]), [0, 1]
    )
    return ops.broadcast(ops.reshape(repeated, x.shape[:2]), x.shape, [0, 1])


def _batch_axes(x: Value) -> tuple[int, ...]:
    return ops.other_axes(x.rank, [1])


def _scale_channels(
    x: Value, mean: Value, inverse_std: Value, weight: Optional, bias: Optional
) -> Value:
    scale = conformed(inverse_std, x.shape[1:2])
    scale = scale if weight is None else scale * cast(conformed(weight, scale.shape), x.dtype)
    y = _normalized(x, conformed(mean, scale.shape), scale, _batch_axes(x))
    return y if bias is None else y + along_channels(cast(bias, x.dtype), x)


# In training this updates the running statistics, though its schema does not say so. The device
# sends such calls to `batch_norm_and_update`.
@lowering(aten.native_batch_norm.default)
def batch_norm(
    out: Out,
    x: Value,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Value]:
    x = widen(x)
    if training or running_mean is None or running_var is None:
        mean, variance = _moments(x, _batch_axes(x))
        inverse_std = prims.rsqrt(variance + eps)
        return _typed(out, [_scale_channels(x, mean, inverse_std, weight, bias), mean, inverse_std])
    inverse_std = prims.rsqrt(cast(running_var, x.dtype) + eps)
    y = _scale_channels(x, running_mean, inverse_std, weight, bias)
    return [cast(y, out.dtype), *(ops.full(unused, 0) for unused in out.types[1:])]


@lowering(aten._native_batch_norm_legit_functional.default, dynamic_scalars="momentum")
def batch_norm_and_update(
    out: Out,
    x: Value,
    weight: Optional,
    bias: Optional,
    running_mean: Value,
    running_var: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Value]:
    running = [conformed(each, x.shape[1:2]) for each in (running_mean, running_var)]
    results = batch_norm(
        Out(out.types[:3]), x, weight, bias, running[0], running[1], training, momentum, eps
    )
    if training:
        x = widen(x)
        mean, variance = _moments(x, _batch_axes(x))
        count = cast(product(x.shape[axis] for axis in _batch_axes(x)), x.dtype)
        rate = cast(momentum, x.dtype)
        for index, seen in enumerate([mean, variance * (count / (count - 1))]):
            running[index] = rate * seen + (1 - rate) * cast(running[index], x.dtype)
    return _typed(
        out, results + [conformed(e, t.shape) for e, t in zip(running, out.types[3:], strict=True)]
    )


@lowering(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    out: Out,
    grad: Value,
    x: Value,
    weight: Optional,
    running_mean: Value,
    running_var: Value,
    mean: Value,
    inverse_std: Value,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> list[Value]:
    grad, x, axes = widen(grad), widen(x), _batch_axes(x)
    if not training:
        mean, inverse_std = running_mean, prims.rsqrt(cast(running_var, x.dtype) + eps)
    normalized = _normalized(x, mean, inverse_std, axes)
    scale = cast(inverse_std, x.dtype)
    scale = scale if weight is None else scale * cast(weight, x.dtype)
    grad_x = _through_statistics(grad, normalized, axes) if training else grad
    grad_x = grad_x * along_channels(scale, x)
    return _typed(out, [grad_x, ops.sum_(grad * normalized, axes), ops.sum_(grad, axes)], wanted)


@lowering(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(
    out: Out, x: Value, weight: Optional, bias: Optional, *settings: Any
) -> list[Value]:
    return batch_norm(out, x, weight, bias, None, None, *settings)


def _with_mode(arguments: Sequence[Any], training: bool) -> list[Any]:
    *tensors, momentum, eps = arguments
    return [*tensors, training, momentum, eps]


@lowering(aten._native_batch_norm_legit_no_training.default, aten._batch_norm_no_update.default)
def batch_norm_in_inference(out: Out, *arguments: Any) -> list[Value]:
    return batch_norm(out, *_with_mode(arguments, training=False))


@lowering(aten._batch_norm_with_update_functional.default, dynamic_scalars="momentum")
def batch_norm_in_training(out: Out, *arguments: Any) -> list[Value]:
    """Its fourth result is an empty workspace."""
    others = Out(out.types[:3] + out.types[4:])
    results = batch_norm_and_update(others, *_with_mode(arguments, training=True))
    return [*results[:3], ops.full(out.types[3], 0), *results[3:]]


@lowering(aten.batch_norm_backward.default)
def batch_norm_backward_with_workspace(out: Out, *arguments: Any) -> list[Value]:
    return batch_norm_backward(out, *arguments[:-1])


@lowering(aten._weight_norm_interface.default)
def weight_norm(out: Out, direction: Value, length: Value, dim: int) -> list[Value]:
    direction, axes = widen(direction), ops.other_axes(direction.rank, [dim])
    norm = prims.sqrt(ops.sum_(direction * direction, axes))
    scale = _spread(length, direction, axes) / _spread(norm, direction, axes)
    return _typed(out, [direction * scale, norm])


@lowering(aten._weight_norm_interface_backward.default)
def weight_norm_backward(
    out: Out, grad: Value, direction: Value, length: Value, norm: Value, dim: int
) -> list[Value]:
    grad, axes = widen(grad), ops.other_axes(direction.rank, [dim])
    length, norm = _spread(length, grad, axes), _spread(norm, grad, axes)
    unit = widen(direction) / norm
    along = ops.sum_(grad * unit, axes)
    return _typed(out, [(grad - unit * _spread(along, grad, axes)) * (length / norm), along])
