"""Loss functions and their gradients."""

from collections.abc import Callable

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.indexing import check_all, in_range
from pyxc.lower.aten.promotion import Scalar, cast
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.schemas import Overload, argument_names

_NONE, _MEAN, _SUM = range(3)
# The CPU kernel holds this as a float32 for every dtype.
_MIN_VARIANCE = float(DType.f32.cast(1e-12))


def reduced(out: Out, losses: Value, reduction: int) -> Value:
    if reduction != _NONE:
        losses = (ops.mean if reduction == _MEAN else ops.sum_)(losses, range(losses.rank))
    return ops.reshape(cast(losses, out.dtype), out.shape)


def per_loss(out: Out, grad: Value, count: Dim, reduction: int) -> Value:
    """The gradient of each of `count` losses, given that of their reduction."""
    return cast(grad, out.math) * (1 / cast(count if reduction == _MEAN else 1, out.math))


def _elementwise(
    forward: Overload, loss: Callable[..., Value], backward: Overload, slope: Callable[..., Value]
) -> None:
    """Registers a loss and its derivative, as functions of an element, its target and settings."""
    inputs = " ".join(argument_names(forward)[3:])

    @lowering(forward, dynamic_scalars=inputs)
    def lower(out: Out, x: Value, target: Value, reduction: int, *settings: Scalar) -> Value:
        losses = loss(*(cast(each, out.math) for each in (x, target, *settings)))
        return reduced(out, losses, reduction)

    @lowering(backward, dynamic_scalars=inputs)
    def lower_backward(
        out: Out, grad: Value, x: Value, target: Value, reduction: int, *settings: Scalar
    ) -> Value:
        slopes = slope(*(cast(each, out.math) for each in (x, target, *settings)))
        return cast(slopes * per_loss(out, grad, x.size, reduction), out.dtype)


def _squared_error(x: Value, target: Value) -> Value:
    error = x - target
    return error * error


def _smooth_l1(x: Value, target: Value, beta: Value) -> Value:
    size = prims.abs_(x - target)
    return ops.where(size < beta, 0.5 * size * size / beta, size - 0.5 * beta)


def _smooth_l1_slope(x: Value, target: Value, beta: Value) -> Value:
    error = x - target
    return ops.where(error <= -beta, -1, ops.where(error >= beta, 1, error / beta))


def _huber(x: Value, target: Value, delta: Value) -> Value:
    size = prims.abs_(x - target)
    return ops.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta))


def _huber_slope(x: Value, target: Value, delta: Value) -> Value:
    return ops.minimum(ops.maximum(x - target, -delta), delta)


def _soft_margin(x: Value, target: Value) -> Value:
    return prims.log1p(prims.exp(-x * target))


def _soft_margin_slope(x: Value, target: Value) -> Value:
    odds = prims.exp(-x * target)
    return -target * odds / (1 + odds)


_elementwise(
    aten.mse_loss.default, _squared_error, aten.mse_loss_backward.default, lambda x, y: 2 * (x - y)
)
_elementwise(
    aten.smooth_l1_loss.default, _smooth_l1, aten.smooth_l1_loss_backward.default, _smooth_l1_slope
)
_elementwise(aten.huber_loss.default, _huber, aten.huber_loss_backward.default, _huber_slope)
_elementwise(
    aten.soft_margin_loss.default,
    _soft_margin,
    aten.soft_margin_loss_backward.default,
    _soft_margin_slope,
)


def _weighted(x: Value, weight: Value | None) -> Value:
    return x if weight is None else x * cast(weight, x.dtype)


def _probabilities(out: Out, x: Value, target: Value) -> tuple[Value, Value]:
    if x.shape != target.shape:
        raise Unsupported("the input and the target differ in shape")
    return cast(x, out.math), cast(target, out.math)


@lowering(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    out: Out, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    x, target = _probabilities(out, x, target)
    for name, each in [("input", x), ("target", target)]:
        message = f"all elements of {name} should be between 0 and 1"
        check_all((each >= 0) & (each <= 1), "RuntimeError", message)
    log_yes, log_no = ops.maximum(prims.log(x), -100), ops.maximum(prims.log1p(-x), -100)
    return reduced(out, _weighted((target - 1) * log_no - target * log_yes, weight), reduction)


@lowering(aten.binary_cross_entropy_backward.default)
def binary_cross_entropy_backward(
    out: Out, grad: Value, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    x, target = _probabilities(out, x, target)
    slopes = (x - target) / ops.maximum((1 - x) * x, _MIN_VARIANCE)
    return cast(_weighted(slopes, weight) * per_loss(out, grad, x.size, reduction), out.dtype)


@lowering(aten.binary_cross_entropy_with_logits.default)
def binary_cross_entropy_with_logits(
    out: Out,
    x: Value,
    target: Value,
    weight: Value | None,
    positive_weight: Value | None,
    reduction: int,
) -> Value:
    x, target = cast(x, out.math), cast(target, out.math)
    log_yes = ops.minimum(x, 0) - prims.log1p(prims.exp(-prims.abs_(x)))
    if positive_weight is not None:
        log_yes = log_yes * ((cast(positive_weight, out.math) - 1) * target + 1)
    return reduced(out, _weighted((1 - target) * x - log_yes, weight), reduction)


def _targets(
    out: Out, x: Value, target: Value, weight: Value | None, ignored: int
) -> tuple[Value, Value, Value]:
    """For each sample: its class, whether it counts, and its weight."""
    shape = [size for axis, size in enumerate(x.shape) if axis != _class_axis(x)]
    target = ops.reshape(cast(target, DType.i64), shape)
    counts = ops.not_equal(target, ignored)
    if weight is None:
        return target, counts, cast(counts, out.math)
    return target, counts, ops.where(counts, prims.gather(cast(weight, out.math), target), 0)


def _class_axis(x: Value) -> int:
    return min(1, x.rank - 1)


@lowering(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    out: Out, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int
) -> list[Value]:
    target, counts, weights = _targets(out, x, target, weight, ignored)
    classes = x.shape[_class_axis(x)]
    message = f"nll_loss: a target is out of bounds for {classes} classes"
    check_all(~counts | in_range(target, classes), "IndexError", message)
    scores = ops.flatten(ops.move_axis(cast(x, out.math), _class_axis(x), -1))
    rows = ops.reshape(ops.iota([target.size], 0), target.shape)
    picked = prims.gather(scores, rows * cast(classes, DType.i64) + target)
    loss = ops.where(counts, -picked * weights, 0)
    total_weight = ops.sum_(weights, range(weights.rank))
    if reduction != _NONE:
        loss = ops.sum_(loss, range(loss.rank)) / (total_weight if reduction == _MEAN else 1)
    elif x.rank > 1:
        total_weight = ops.scalar(0, out.math)
    return [cast(loss, out.dtype), cast(total_weight, out.dtype)]


@lowering(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    out: Out,
    grad: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    total_weight: Value,
) -> Value:
    target, counts, weights = _targets(out, x, target, weight, ignored)
    grad = cast(grad, out.math) / (cast(total_weight, out.math) if reduction == _MEAN else 1)
    axis = _class_axis(x)
    chosen = ops.unsqueeze(ops.where(counts, target, -1), axis)
    slope = ops.unsqueeze(ops.reshape(-grad * weights, target.shape), axis)
    return cast(ops.where(ops.equal(ops.iota(x.shape, axis), chosen), slope, 0), out.dtype)
