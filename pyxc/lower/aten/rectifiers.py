"""Activations that are pieced together at thresholds, their smooth relatives, and gradients.

At NaN, the CPU's vector and scalar loops disagree on some gradients. These follow the vector loops.
"""

import math

from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.lower.aten.promotion import Scalar, cast, pointwise, widen
from pyxc.lower.aten.registry import Out, aten, lowering


@lowering(aten.threshold.default)
@pointwise
def threshold(x: Value, limit: Value, value: Value) -> Value:
    return ops.where(x <= limit, value, x)


@lowering(aten.hardtanh.default)
@pointwise
def hardtanh(x: Value, low: Value, high: Value) -> Value:
    return ops.minimum(ops.maximum(x, low), high)


@lowering(aten.hardtanh_backward.default)
@pointwise
def hardtanh_backward(grad: Value, x: Value, low: Value, high: Value) -> Value:
    return ops.where((x > low) & (x < high), grad, 0)


@lowering(aten.hardsigmoid.default)
@pointwise
def hardsigmoid(x: Value) -> Value:
    return ops.minimum(ops.maximum(x + 3, 0), 6) / 6


@lowering(aten.hardswish.default)
@pointwise
def hardswish(x: Value) -> Value:
    return x * ops.minimum(ops.maximum(x + 3, 0), 6) / 6


@lowering(aten.hardswish_backward.default)
@pointwise
def hardswish_backward(grad: Value, x: Value) -> Value:
    return ops.where(x <= -3, 0, ops.where(x < 3, grad * (x / 3 + 0.5), grad))


@lowering(aten.hardsigmoid_backward.default)
@pointwise
def hardsigmoid_backward(grad: Value, x: Value) -> Value:
    return ops.where(prims.abs_(x) < 3, grad / 6, 0)


@lowering(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(out: Out, grad: Value, x: Value, limit: Scalar) -> Value:
    is_outside = prims.abs_(cast(x, out.math)) > widen(cast(limit, out.dtype))
    return ops.where(is_outside, cast(grad, out.dtype), 0)


@lowering(aten.hardshrink.default)
def hardshrink(out: Out, x: Value, limit: Scalar) -> Value:
    return ops.where(prims.abs_(widen(x)) <= widen(cast(limit, out.dtype)), 0, x)


@lowering(aten.softshrink.default)
@pointwise
def softshrink(x: Value, limit: Value) -> Value:
    return ops.where(x > limit, x - limit, ops.where(x < -limit, x + limit, x * 0))


@lowering(aten.leaky_relu.default, aten._prelu_kernel.default)
@pointwise
def leaky_relu(x: Value, slope: Value) -> Value:
    return ops.where(x > 0, x, x * slope)


@lowering(aten.leaky_relu_backward.default)
@pointwise
def leaky_relu_backward(grad: Value, x: Value, slope: Value, is_result: Value) -> Value:
    return ops.where(x > 0, grad, grad * slope)


@lowering(aten._prelu_kernel_backward.default)
def prelu_backward(out: Out, grad: Value, x: Value, slope: Value) -> list[Value]:
    of_slope = pointwise(lambda grad, x: ops.where(x > 0, 0, grad * x))
    return [leaky_relu_backward(out, grad, x, slope, False), of_slope(out, grad, x)]


@lowering(aten.rrelu_with_noise_backward.default)
def rrelu_backward(
    out: Out,
    grad: Value,
    x: Value,
    slopes: Value,
    low: float,
    high: float,
    training: bool,
    is_result: bool,
) -> Value:
    if training:
        return cast(widen(grad) * widen(slopes), out.dtype)
    return leaky_relu_backward(out, grad, x, (low + high) / 2, is_result)


@lowering(aten.elu.default)
@pointwise
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return ops.where(x > 0, x * scale, prims.expm1(x * input_scale) * (alpha * scale))


@lowering(aten.celu.default)
def celu(out: Out, x: Value, alpha: float) -> Value:
    return elu(out, x, alpha, 1, 1 / alpha)


@lowering(aten.elu_backward.default)
def elu_backward(
    out: Out, grad: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value
) -> Value:
    grad, x, floor = cast(grad, out.math), cast(x, out.math), alpha * scale
    curve = x + floor if is_result else floor * prims.exp(x * input_scale)
    return cast(ops.where(x > 0, grad * scale, grad * input_scale * curve), out.dtype)


@lowering(aten.softplus.default)
@pointwise
def softplus(x: Value, beta: Value, limit: Value) -> Value:
    return ops.where(x * beta > limit, x, prims.log1p(prims.exp(x * beta)) / beta)


@lowering(aten.softplus_backward.default)
@pointwise
def softplus_backward(grad: Value, x: Value, beta: Value, limit: Value) -> Value:
    odds = prims.exp(x * beta)
    return ops.where(x * beta > limit, grad, grad * odds / (odds + 1))


def _mish_gate(x: Value) -> Value:
    """`tanh(softplus(x))`, with one exponential."""
    odds = prims.exp(ops.minimum(x, 20))
    return odds * (odds + 2) / (odds * (odds + 2) + 2)


@lowering(aten.mish.default)
@pointwise
def mish(x: Value) -> Value:
    # Far to the left the gate is `exp(x)`, which would flush to zero before the product does.
    is_far = x < -80
    product = x * _mish_gate(ops.where(is_far, x + 32, x))
    return ops.where(is_far, product * math.exp(-32), product)


@lowering(aten.mish_backward.default)
@pointwise
def mish_backward(grad: Value, x: Value) -> Value:
    gate = _mish_gate(x)
    return grad * (gate + x / (1 + prims.exp(-x)) * (1 - gate * gate))


@lowering(aten.log_sigmoid_forward.default)
def log_sigmoid(out: Out, x: Value) -> list[Value]:
    odds = prims.exp(-prims.abs_(widen(x)))
    return [cast(ops.minimum(widen(x), 0) - prims.log1p(odds), out.dtype), cast(odds, out.dtype)]


@lowering(aten.log_sigmoid_backward.default)
@pointwise
def log_sigmoid_backward(grad: Value, x: Value, odds: Value) -> Value:
    return grad * (ops.where(x < 0, 1, odds) / (1 + odds))
