"""Hinge losses over several classes, and their gradients."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import at_least_1d
from pyxc.lower.aten.indexing import check_all, in_range
from pyxc.lower.aten.losses import per_loss, reduced
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _by_sample(x: Value) -> Value:
    x = at_least_1d(widen(x))
    return ops.reshape(x, (product(x.shape[:-1]), x.shape[-1]))


def _scores_of(scores: Value, classes: Value) -> Value:
    starts = ops.iota(classes.shape, 0) * cast(scores.shape[1], DType.i64)
    return prims.gather(ops.flatten(scores), starts + classes)


def _finished_gradient(out: Out, slopes: Value, grad: Value, reduction: int) -> Value:
    samples, classes = slopes.shape
    scale = ops.reshape(per_loss(out, grad, samples, reduction), (grad.size, 1))
    return ops.reshape(cast(slopes * scale / cast(classes, out.math), out.dtype), out.shape)


class _Hinges:
    """How far each wrong class comes within the margin of the right one."""

    def __init__(self, x: Value, target: Value, margin: float, weight: Value | None) -> None:
        scores = _by_sample(x)
        target = ops.reshape(target, (scores.shape[0], 1))
        message = "multi_margin_loss: target out of range"
        check_all(in_range(target, scores.shape[1]), "RuntimeError", message)
        self.is_target = ops.equal(ops.iota(scores.shape, 1), target)
        excess = cast(margin, scores.dtype) - _scores_of(scores, target) + scores
        self.excess = ops.where((excess > 0) & ~self.is_target, excess, 0)
        self.weights = 1 if weight is None else prims.gather(ops.flatten(widen(weight)), target)


@lowering(aten.multi_margin_loss.default)
def multi_margin_loss(
    out: Out,
    x: Value,
    target: Value,
    power: int,
    margin: float,
    weight: Value | None,
    reduction: int,
) -> Value:
    hinges = _Hinges(x, target, margin, weight)
    losses = hinges.excess if int(power) == 1 else hinges.excess * hinges.excess
    return reduced(out, ops.mean(losses * hinges.weights, [1]), reduction)


@lowering(aten.multi_margin_loss_backward.default)
def multi_margin_loss_backward(
    out: Out,
    grad: Value,
    x: Value,
    target: Value,
    power: int,
    margin: float,
    weight: Value | None,
    reduction: int,
) -> Value:
    hinges = _Hinges(x, target, margin, weight)
    slopes = cast(hinges.excess > 0, out.math) if int(power) == 1 else 2 * hinges.excess
    slopes = ops.where(hinges.is_target, -ops.sum_(slopes, [1], keep=True), slopes)
    return _finished_gradient(out, slopes * hinges.weights, grad, reduction)


def _label_hinges(x: Value, target: Value) -> tuple[Value, Value]:
    """`[samples, classes, classes]`: how far each class comes within 1 of each other.

    Also how often each class is a label. A sample's labels end at the first negative one.
    """
    scores = _by_sample(x)
    labels = ops.reshape(target, scores.shape)
    message = "multilabel_margin_loss: a target is out of range"
    check_all(in_range(labels + 1, scores.shape[1] + 1), "RuntimeError", message)
    is_listed = ops.equal(prims.cumsum(cast(labels < 0, DType.i32), axis=1), 0)
    names = ops.equal(ops.unsqueeze(labels, 1), ops.iota([scores.shape[1], 1], 0))
    counts = ops.sum_(cast(names & ops.unsqueeze(is_listed, 1), scores.dtype), [2])
    excess = 1 - ops.unsqueeze(scores, 2) + ops.unsqueeze(scores, 1)
    is_pair = ops.unsqueeze(counts > 0, 2) & ~ops.unsqueeze(counts > 0, 1)
    return ops.where(is_pair & (excess > 0), excess, 0), counts


@lowering(aten.multilabel_margin_loss_forward.default)
def multilabel_margin_loss(out: Out, x: Value, target: Value, reduction: int) -> list[Value]:
    excess, counts = _label_hinges(x, target)
    losses = ops.mean(ops.sum_(excess, [2]) * counts, [1])
    is_label = ops.reshape(cast(counts > 0, out.types[1].dtype), out.types[1].shape)
    return [reduced(out, losses, reduction), is_label]


@lowering(aten.multilabel_margin_loss_backward.default)
def multilabel_margin_loss_backward(
    out: Out, grad: Value, x: Value, target: Value, reduction: int, is_label: Value
) -> Value:
    excess, counts = _label_hinges(x, target)
    pairs = cast(excess > 0, out.math) * ops.unsqueeze(counts, 2)
    return _finished_gradient(out, ops.sum_(pairs, [1]) - ops.sum_(pairs, [2]), grad, reduction)
