"""Loss functions and their gradients."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.indexing import check_all, in_range
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.registry import Out, aten, lowering

_NONE, _MEAN, _SUM = range(3)


@lowering(aten.mse_loss.default)
def mse_loss(out: Out, x: Value, target: Value, reduction: int) -> Value:
    error = cast(x, out.math) - cast(target, out.math)
    loss = error * error
    if reduction != _NONE:
        loss = (ops.mean if reduction == _MEAN else ops.sum_)(loss, range(loss.rank))
    return cast(loss, out.dtype)


@lowering(aten.mse_loss_backward.default)
def mse_loss_backward(out: Out, grad: Value, x: Value, target: Value, reduction: int) -> Value:
    slope = 2 / cast(x.size if reduction == _MEAN else 1, out.math)
    error = cast(x, out.math) - cast(target, out.math)
    return cast(slope * error * cast(grad, out.math), out.dtype)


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
