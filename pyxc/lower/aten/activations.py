"""Activation functions, softmax, and their gradients."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import axes_of
from pyxc.lower.aten.promotion import cast, pointwise, widen
from pyxc.lower.aten.registry import Out, aten, lowering

_GELU_CUBIC = 0.044715
_GELU_SLOPE = math.sqrt(2 / math.pi)


def logistic(x: Value) -> Value:
    return 1 / (1 + prims.exp(-x))


def _gelu_gate(x: Value) -> Value:
    """`(1 + tanh(u)) / 2` is the logistic of `2 * u`, which is cheaper and cancels nothing."""
    return logistic(x * (2 * _GELU_SLOPE + 2 * _GELU_SLOPE * _GELU_CUBIC * (x * x)))


def _normal_cdf(x: Value) -> Value:
    return 0.5 * (1 + prims.erf(x * math.sqrt(0.5)))


@lowering(aten.glu.default)
def glu(out: Out, x: Value, dim: int) -> Value:
    half = out.shape[dim]
    values, gates = (ops.narrow(widen(x), dim, start, half) for start in (0, half))
    return cast(values * logistic(gates), out.dtype)


lowering(aten.sigmoid.default)(pointwise(logistic))


@lowering(aten.sigmoid_backward.default)
@pointwise
def sigmoid_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y) * y


@lowering(aten.glu_backward.default)
def glu_backward(out: Out, grad: Value, x: Value, dim: int) -> Value:
    half = grad.shape[dim]
    signal, logits = (ops.narrow(cast(x, out.math), dim, start, half) for start in (0, half))
    grad, gate = cast(grad, out.math), logistic(logits)
    return cast(ops.concatenate([grad * gate, grad * signal * gate * (1 - gate)], dim), out.dtype)


@lowering(aten.tanh_backward.default)
@pointwise
def tanh_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y * y)


@lowering(aten.relu.default)
@pointwise
def relu(x: Value) -> Value:
    return ops.maximum(x, 0)


@lowering(aten.threshold_backward.default)
@pointwise
def threshold_backward(grad: Value, x: Value, threshold: Value) -> Value:
    return ops.where(x <= threshold, 0, grad)


@lowering(aten.silu.default)
@pointwise
def silu(x: Value) -> Value:
    return x / (1 + prims.exp(-x))


@lowering(aten.silu_backward.default)
@pointwise
def silu_backward(grad: Value, x: Value) -> Value:
    gate = logistic(x)
    return grad * gate * (1 + x * (1 - gate))


@lowering(aten.gelu.default)
@pointwise
def gelu(x: Value, approximate: str) -> Value:
    return x * (_gelu_gate(x) if approximate == "tanh" else _normal_cdf(x))


@lowering(aten.gelu_backward.default)
@pointwise
def gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        gate = _gelu_gate(x)
        inner_slope = _GELU_SLOPE * (1 + 3 * _GELU_CUBIC * x * x)
        return grad * (gate + gate * (1 - gate) * 2 * x * inner_slope)
    density = prims.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return grad * (_normal_cdf(x) + x * density)


def _below_peak(x: Value, dim: int) -> Value:
    return x - ops.reduce(prims.reduce_max, x, axes_of(x, dim), keep=True)


def _total(x: Value, dim: int) -> Value:
    return ops.sum_(x, axes_of(x, dim), keep=True)


@lowering(aten._softmax.default)
def softmax(out: Out, x: Value, dim: int, half_to_float: bool = False) -> Value:
    weights = prims.exp(_below_peak(cast(x, out.math), dim))
    return cast(weights / _total(weights, dim), out.dtype)


@lowering(aten._safe_softmax.default)
def safe_softmax(out: Out, x: Value, dim: int, dtype: DType | None) -> Value:
    """Softmax, except that a row of minus infinities gives zeros."""
    x = cast(cast(x, out.dtype), out.math)
    peak = ops.reduce(prims.reduce_max, x, axes_of(x, dim), keep=True)
    return ops.where(ops.equal(peak, -math.inf), 0, softmax(out, x, dim))


@lowering(aten._log_softmax.default)
def log_softmax(out: Out, x: Value, dim: int, half_to_float: bool) -> Value:
    shifted = _below_peak(cast(x, out.math), dim)
    return cast(shifted - prims.log(_total(prims.exp(shifted), dim)), out.dtype)


@lowering(aten._softmax_backward_data.default)
def softmax_backward(out: Out, grad: Value, y: Value, dim: int, input_dtype: DType) -> Value:
    grad, y = cast(grad, out.math), cast(y, out.math)
    return cast(y * (grad - _total(grad * y, dim)), out.dtype)


@lowering(aten._log_softmax_backward_data.default)
def log_softmax_backward(out: Out, grad: Value, y: Value, dim: int, input_dtype: DType) -> Value:
    grad, y = cast(grad, out.math), cast(y, out.math)
    return cast(grad - prims.exp(y) * _total(grad, dim), out.dtype)
