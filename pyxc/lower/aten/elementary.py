"""Trigonometric, hyperbolic, exponential and logarithmic functions."""

import math
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.promotion import cast, pointwise, widen
from pyxc.lower.aten.registry import Out, aten, lowering

_LN2 = math.log(2)
# Above this, `x * x + 1` rounds to `x * x` even in f64.
_HUGE = 2.0**28


def _angle(y: Value, x: Value | float) -> Value:
    return ops.elementwise("atan2", y, x)


def _other_leg(x: Value) -> Value:
    """`sqrt(1 - x * x)`, precise near 1."""
    return prims.sqrt((1 - x) * (1 + x))


def _half_exp(x: Value) -> Value:
    """`exp(x) / 2`, which is finite for a little longer than `exp(x)`."""
    root = prims.exp(0.5 * x)
    return 0.5 * root * root


def sinh(x: Value) -> Value:
    size = prims.abs_(x)
    grown = prims.expm1(size)
    moderate = 0.5 * (grown + grown / (grown + 1))
    return floats.copy_sign(ops.where(size < 20, moderate, _half_exp(size)), x)


def cosh(x: Value) -> Value:
    half = _half_exp(prims.abs_(x))
    return half + 0.25 / half


def asinh(x: Value) -> Value:
    size = prims.abs_(x)
    moderate = prims.log1p(size + size * size / (1 + prims.sqrt(1 + size * size)))
    return floats.copy_sign(ops.where(size < _HUGE, moderate, prims.log(size) + _LN2), x)


def _acosh(x: Value) -> Value:
    moderate = prims.log1p(x - 1 + prims.sqrt(x - 1) * prims.sqrt(x + 1))
    return ops.where(x < _HUGE, moderate, prims.log(x) + _LN2)


def _atanh(x: Value) -> Value:
    size = prims.abs_(x)
    return floats.copy_sign(0.5 * prims.log1p(2 * size / (1 - size)), x)


def _sinc(x: Value) -> Value:
    return ops.where(ops.equal(x, 0), 1, prims.sin(math.pi * x) / (math.pi * x))


def _exp2(x: Value) -> Value:
    """Exact at whole numbers."""
    x = ops.minimum(ops.maximum(x, -2000), 2000)
    whole = prims.round_(x)
    return times_power_of_two(prims.exp((x - whole) * _LN2), whole)


def times_power_of_two(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, where that power alone may overflow. The exponent is a whole number."""
    places = x.dtype.significand_bits - 1
    bias = 2 ** (x.dtype.bits - places - 2) - 1
    left = ops.minimum(ops.maximum(cast(exponent, x.dtype), -3 * bias), 3 * bias)
    left = cast(ops.where(ops.is_nan(left), 0, left), DType.i32)
    for _ in range(3):
        step = ops.minimum(ops.maximum(left, 1 - bias), bias)
        bits = cast(step + bias, DType.i64 if x.dtype is DType.f64 else DType.i32) << places
        x, left = x * prims.bitcast(bits, dtype=x.dtype), left - step
    return x


def _logarithm(base: int) -> Callable[[Value], Value]:
    """Exact at the base's powers, since programs count digits and bits by rounding it."""

    def formula(x: Value) -> Value:
        wide = cast(x, DType.f64)
        estimate = prims.log(wide) / math.log(base)
        if x.dtype is not DType.f64:
            return estimate
        # A result a unit in the last place from a whole number is more likely that number.
        whole = prims.round_(estimate)
        is_whole = prims.abs_(estimate - whole) <= prims.abs_(whole) * 2.0**-52
        return ops.where(is_whole, whole, estimate)

    return formula


_UNARY: dict[object, Callable[[Value], Value]] = {
    aten.sin.default: prims.sin,
    aten.cos.default: prims.cos,
    aten.tan.default: lambda x: prims.sin(x) / prims.cos(x),
    aten.asin.default: lambda x: _angle(x, _other_leg(x)),
    aten.acos.default: lambda x: _angle(_other_leg(x), x),
    aten.atan.default: lambda x: _angle(x, 1.0),
    aten.sinh.default: sinh,
    aten.cosh.default: cosh,
    aten.asinh.default: asinh,
    aten.acosh.default: _acosh,
    aten.atanh.default: _atanh,
    aten.sinc.default: _sinc,
    aten.exp2.default: _exp2,
    aten.expm1.default: prims.expm1,
    aten.log1p.default: prims.log1p,
    aten.log2.default: _logarithm(2),
    aten.log10.default: _logarithm(10),
    aten.deg2rad.default: lambda x: x * (math.pi / 180),
    aten.rad2deg.default: lambda x: x * (180 / math.pi),
    aten.angle.default: lambda x: ops.where(ops.is_nan(x), x, cast(x < 0, x.dtype) * math.pi),
}
for _op, _formula in _UNARY.items():
    lowering(_op)(pointwise(_formula))

lowering(aten.atan2.default)(pointwise(_angle))
lowering(aten.hypot.default)(pointwise(floats.hypot))


def _log_of_sum(x: Value, y: Value, log_of_base: float) -> Value:
    # Equal infinities have no difference.
    gap = ops.where(ops.equal(x, y), 0, prims.abs_(x - y))
    return ops.maximum(x, y) + prims.log1p(prims.exp(gap * -log_of_base)) / log_of_base


lowering(aten.logaddexp.default)(pointwise(lambda x, y: _log_of_sum(x, y, 1.0)))
lowering(aten.logaddexp2.default)(pointwise(lambda x, y: _log_of_sum(x, y, _LN2)))


def _weighted(x: Value, y: Value, logarithm: Value) -> Value:
    return ops.where(ops.equal(x, 0) & ~ops.is_nan(y), 0, x * logarithm)


lowering(aten.xlogy.Tensor)(pointwise(lambda x, y: _weighted(x, y, prims.log(y))))
lowering(aten.special_xlog1py.default)(pointwise(lambda x, y: _weighted(x, y, prims.log1p(y))))


@lowering(aten.special_entr.default)
@pointwise
def entropy(x: Value) -> Value:
    return ops.where(x < 0, -math.inf, _weighted(-x, x, prims.log(x)))


def _bounds(margin: float, dtype: DType) -> tuple[Value, Value]:
    """In a half type, a small margin leaves the upper bound at 1."""
    low = widen(cast(margin, dtype))
    return low, widen(cast(1 - low, dtype))


@lowering(aten.logit.default)
def logit(out: Out, x: Value, margin: float | None) -> Value:
    x = cast(x, out.math)
    if margin is not None and margin >= 0:
        low, high = _bounds(margin, out.dtype)
        x = ops.where(x < low, low, ops.where(x > high, high, x))
    return cast(prims.log(x / (1 - x)), out.dtype)


@lowering(aten.logit_backward.default)
def logit_backward(out: Out, grad: Value, x: Value, margin: float | None) -> Value:
    margin, outside = (0.0, math.nan) if margin is None or margin < 0 else (margin, 0.0)
    x, (low, high) = cast(x, out.math), _bounds(margin, out.dtype)
    slope = cast(grad, out.math) / (x * (1 - x))
    return cast(ops.where((x >= low) & (x <= high), slope, outside), out.dtype)
