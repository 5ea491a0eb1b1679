"""Elementwise arithmetic."""

from collections.abc import Callable

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.lower.aten.iteration import iterate
from pyxc.lower.aten.promotion import Operand, cast, pointwise
from pyxc.lower.aten.registry import Out, aten, lowering

_UNARY: dict[object, Callable[[Value], Value]] = {
    aten.neg.default: prims.neg,
    aten.sqrt.default: prims.sqrt,
    aten.rsqrt.default: prims.rsqrt,
    aten.exp.default: prims.exp,
    aten.log.default: prims.log,
    aten.tanh.default: prims.tanh,
    aten.erf.default: prims.erf,
    aten.conj_physical.default: lambda x: x,
    aten._conj_physical.default: lambda x: x,
    aten.reciprocal.default: lambda x: 1 / x,
    aten.abs.default: lambda x: x if x.dtype is DType.u8 else prims.abs_(x),
    aten.floor.default: lambda x: prims.floor(x) if x.dtype.is_float else x,
    aten.ceil.default: lambda x: -prims.floor(-x) if x.dtype.is_float else x,
}
for _op, _formula in _UNARY.items():
    lowering(_op)(pointwise(_formula))


@lowering(aten.add.Tensor, dynamic_scalars="self other alpha")
@pointwise
def add(x: Value, y: Value, alpha: Value) -> Value:
    return x | (y & alpha) if x.dtype is DType.i1 else x + y * alpha


@lowering(aten.sub.Tensor, dynamic_scalars="self other alpha")
@pointwise
def sub(x: Value, y: Value, alpha: Value) -> Value:
    return x - y * alpha


@lowering(aten.rsub.Tensor, dynamic_scalars="other alpha")
@pointwise
def rsub(x: Value, y: Value, alpha: Value) -> Value:
    return y - x * alpha


@lowering(aten.mul.Tensor, dynamic_scalars="self other")
@pointwise
def mul(x: Value, y: Value) -> Value:
    return x & y if x.dtype is DType.i1 else x * y


@lowering(aten.div.Tensor, dynamic_scalars="self other")
@pointwise
def div(x: Value, y: Value) -> Value:
    return x / y


@lowering(aten.addcmul.default, dynamic_scalars="value")
@pointwise
def addcmul(x: Value, first: Value, second: Value, value: Value) -> Value:
    return x + value * first * second


@lowering(aten.addcdiv.default, dynamic_scalars="value")
@pointwise
def addcdiv(x: Value, top: Value, bottom: Value, value: Value) -> Value:
    return x + value * top / bottom


@lowering(aten.lerp.Tensor, dynamic_scalars="weight")
@pointwise
def lerp(start: Value, end: Value, weight: Value) -> Value:
    # Stepping from the nearer end makes both ends exact.
    near_start = complexes.magnitude(weight) < 0.5
    step = ops.where(near_start, weight, weight - 1) * (end - start)
    return ops.where(near_start, start, end) + step


@lowering(aten.sign.default, aten.sgn.default)
@pointwise
def sign(x: Value) -> Value:
    if x.dtype is DType.i1:
        return x
    return ops.convert(x > 0, x.dtype) - ops.convert(x < 0, x.dtype)


@lowering(aten.maximum.default)
@pointwise
def maximum(x: Value, y: Value) -> Value:
    return x | y if x.dtype is DType.i1 else ops.maximum(x, y)


@lowering(aten.minimum.default)
@pointwise
def minimum(x: Value, y: Value) -> Value:
    return x & y if x.dtype is DType.i1 else ops.minimum(x, y)


def _ignoring_nan(choose: Callable[..., Value]) -> Callable[..., Value]:
    def lower(out: Out, x: Value, y: Value) -> Value:
        x, y = cast(x, out.math), cast(y, out.math)
        return choose(out, ops.where(ops.is_nan(x), y, x), ops.where(ops.is_nan(y), x, y))

    return lower


lowering(aten.fmax.default)(_ignoring_nan(maximum))
lowering(aten.fmin.default)(_ignoring_nan(minimum))


@lowering(aten.heaviside.default)
@pointwise
def heaviside(x: Value, at_zero: Value) -> Value:
    if x.dtype is DType.i1:
        return x | at_zero
    return ops.where(ops.equal(x, 0), at_zero, cast(x > 0, x.dtype))


def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


lowering(aten.clamp.Tensor, dynamic_scalars="min max")(pointwise(_clamp))
lowering(aten.clamp_min.Tensor, dynamic_scalars="min")(
    pointwise(lambda x, low: _clamp(x, low, None))
)
lowering(aten.clamp_max.Tensor, dynamic_scalars="max")(
    pointwise(lambda x, high: _clamp(x, None, high))
)


# The exponent may not become an input: some values have their own formula, as in PyTorch.
@lowering(aten.pow.Tensor_Tensor, dynamic_scalars="self")
def pow_(out: Out, base: Operand, exponent: Operand) -> Value:
    x = cast(base, out.math)
    if isinstance(exponent, int | float) and out.dtype is not DType.i1:
        if exponent in (0.5, -0.5) and out.dtype is not DType.f16:
            return cast(prims.sqrt(x) if exponent > 0 else prims.rsqrt(x), out.dtype)
        if exponent in (-2, -1, 0, 1, 2, 3) or not out.dtype.is_float:
            return cast(_whole_power(x, int(exponent)), out.dtype)
    if out.dtype is DType.i1:
        raise Unsupported("powers of booleans are not compiled")
    if not out.dtype.is_float:
        return _integer_power(x, cast(exponent, out.dtype))
    return cast(ops.elementwise("pow", x, cast(exponent, out.math)), out.dtype)


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent < 0:
        return 1 / _whole_power(x, -exponent)
    result = ops.full(x.type, 1)
    for bit in f"{exponent:b}":
        result = result * result * x if bit == "1" else result * result
    return result


def _integer_power(x: Value, exponent: Value) -> Value:
    def take_bit(result: Value, square: Value, bits: Value) -> list[Value]:
        return [ops.where((bits & 1) > 0, result * square, result), square * square, bits >> 1]

    # Only 1 and -1 have a whole reciprocal, and then only the exponent's parity matters.
    vanishes = (exponent < 0) & ops.not_equal(x, 1) & ops.not_equal(x, -1)
    bits = ops.where(exponent < 0, exponent & 1, exponent)
    return iterate(lambda *state: state[2] > 0, take_bit, cast(~vanishes, x.dtype), x, bits)[0]
