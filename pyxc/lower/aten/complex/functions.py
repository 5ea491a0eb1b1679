"""Elementary functions of a complex number, with C's branch cuts.

The sign of a zero part picks the side of a cut, so no formula may lose it. The inverse functions
follow Kahan's "Branch Cuts for Complex Elementary Functions".
"""

import math
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes, floats
from pyxc.ir.library.complexes import join, parts
from pyxc.lower.aten import elementary
from pyxc.lower.aten.promotion import Operand, cast, pointwise
from pyxc.lower.aten.registry import Out, aten, complex_lowering

Formula = Callable[[Value], Value]


def _times(size: Value, factor: Value) -> Value:
    """`size * factor`, but 0 if `factor` is 0, so that a real argument has a real result."""
    return ops.where(
        ops.equal(factor, 0), factor * floats.copy_sign(_one(size), size), size * factor
    )


def _one(like: Value) -> Value:
    return ops.full(like.type, 1)


def angle(z: Value) -> Value:
    return prims.atan2(complexes.imag(z), complexes.real(z))


def sqrt(z: Value) -> Value:
    x, y = parts(z)
    larger = prims.sqrt(0.5 * prims.abs_(x) + floats.hypot(0.5 * x, 0.5 * y))
    smaller = ops.where(ops.equal(y, 0), 0, 0.5 * prims.abs_(y) / larger)
    larger, smaller = (ops.where(floats.is_infinite(y), math.inf, v) for v in (larger, smaller))
    is_left = x < 0
    return join(
        ops.where(is_left, smaller, larger),
        floats.copy_sign(ops.where(is_left, larger, smaller), y),
    )


def exp(z: Value) -> Value:
    x, y = parts(z)
    # A part may be in range where `exp(x)` is not.
    is_large = x > 80
    size = prims.exp(ops.where(is_large, 0.5 * x, x))
    rest = ops.where(is_large, size, 1)
    return join(*(_times(rest, _times(size, wave(y))) for wave in (prims.cos, prims.sin)))


def _expm1(z: Value) -> Value:
    x, y = parts(z)
    half = prims.sin(0.5 * y)
    return join(prims.expm1(x) * prims.cos(y) - 2 * half * half, complexes.imag(exp(z)))


def log(z: Value) -> Value:
    x, y = map(prims.abs_, parts(z))
    larger, smaller, size = ops.maximum(x, y), ops.minimum(x, y), floats.hypot(x, y)
    near_circle = 0.5 * prims.log1p((larger - 1) * (larger + 1) + smaller * smaller)
    return join(ops.where((size > 0.75) & (size < 1.5), near_circle, prims.log(size)), angle(z))


def log1p(z: Value) -> Value:
    x, y = parts(z)
    plain = log(join(1 + x, y))
    is_small = complexes.squared_magnitude(z) < 0.25
    small = 0.5 * prims.log1p(x * (2 + x) + y * y)
    return join(ops.where(is_small, small, complexes.real(plain)), complexes.imag(plain))


def _sinh(z: Value) -> Value:
    x, y = parts(z)
    return join(elementary.sinh(x) * prims.cos(y), _times(elementary.cosh(x), prims.sin(y)))


def _cosh(z: Value) -> Value:
    x, y = parts(z)
    return join(elementary.cosh(x) * prims.cos(y), _times(elementary.sinh(x), prims.sin(y)))


def _tanh(z: Value) -> Value:
    x, y = parts(z)
    rise, sine, cosine = elementary.sinh(x), prims.sin(y), prims.cos(y)
    bottom = rise * rise + cosine * cosine
    is_flat = prims.abs_(x) > 20
    return join(
        ops.where(is_flat, floats.copy_sign(_one(x), x), rise * elementary.cosh(x) / bottom),
        sine * cosine * ops.where(is_flat, 4 * prims.exp(-2 * prims.abs_(x)), 1 / bottom),
    )


def _roots_around_one(z: Value) -> tuple[Value, Value, Value, Value]:
    """The parts of `sqrt(1 - z)`, and then of `sqrt(1 + z)`."""
    x, y = parts(z)
    return *parts(sqrt(join(1 - x, -y))), *parts(sqrt(join(1 + x, y)))


def _asin(z: Value) -> Value:
    a, b, c, d = _roots_around_one(z)
    return join(prims.atan2(complexes.real(z), a * c - b * d), elementary.asinh(a * d - b * c))


def _acos(z: Value) -> Value:
    a, b, c, d = _roots_around_one(z)
    return join(2 * prims.atan2(a, c), elementary.asinh(b * c - a * d))


def _acosh(z: Value) -> Value:
    turn, stretch = parts(_acos(z))
    return join(prims.abs_(stretch), floats.copy_sign(turn, complexes.imag(z)))


def _atanh(z: Value) -> Value:
    x, y = parts(z)
    size = prims.abs_(x)
    gap = floats.hypot(1 - size, y)
    stretch = 0.25 * prims.log1p(4 * (size / gap) / gap)
    turn = 0.5 * prims.atan2(2 * y, (1 - size) * (1 + size) - y * y)
    return join(floats.copy_sign(stretch, x), turn)


def _times_i(z: Value) -> Value:
    return join(-complexes.imag(z), complexes.real(z))


def _turned(odd: Formula) -> Formula:
    """`odd(iz) / i`, which relates circular and hyperbolic functions."""
    return lambda z: -_times_i(odd(_times_i(z)))


def _sinc(z: Value) -> Value:
    turn = complexes.scaled(z, math.pi)
    return ops.where(ops.equal(z, 0), 1, _turned(_sinh)(turn) / turn)


_UNARY: dict[object, Formula] = {
    aten.sqrt.default: sqrt,
    aten.rsqrt.default: lambda z: 1 / sqrt(z),
    aten.exp.default: exp,
    aten.exp2.default: lambda z: exp(complexes.scaled(z, math.log(2))),
    aten.expm1.default: _expm1,
    aten.log.default: log,
    aten.log2.default: lambda z: complexes.divided(log(z), math.log(2)),
    aten.log10.default: lambda z: complexes.divided(log(z), math.log(10)),
    aten.log1p.default: log1p,
    aten.sinh.default: _sinh,
    aten.cosh.default: _cosh,
    aten.tanh.default: _tanh,
    aten.sin.default: _turned(_sinh),
    aten.cos.default: lambda z: _cosh(_times_i(z)),
    aten.tan.default: _turned(_tanh),
    aten.asin.default: _asin,
    aten.acos.default: _acos,
    aten.atan.default: _turned(_atanh),
    aten.asinh.default: _turned(_asin),
    aten.acosh.default: _acosh,
    aten.atanh.default: _atanh,
    aten.sinc.default: _sinc,
    aten.sigmoid.default: lambda z: 1 / (1 + exp(-z)),
    aten.silu.default: lambda z: z / (1 + exp(-z)),
}
for _op, _formula in _UNARY.items():
    complex_lowering(_op)(pointwise(_formula))


def power(base: Value, exponent: Value) -> Value:
    """In double precision, since the exponent multiplies the logarithm's rounding error."""
    base, exponent = (cast(each, base.dtype.double) for each in (base, exponent))
    vanishes = ops.equal(base, 0) & (complexes.real(exponent) > 0)
    return ops.where(ops.equal(exponent, 0), 1, ops.where(vanishes, 0, exp(exponent * log(base))))


_SHORT_POWERS: dict[complex, Formula] = {
    1: lambda z: z,
    2: lambda z: z * z,
    3: lambda z: z * z * z,
    -1: lambda z: 1 / z,
    -2: lambda z: 1 / (z * z),
    0.5: sqrt,
    -0.5: lambda z: 1 / sqrt(z),
}


@complex_lowering(aten.pow.Tensor_Tensor)
def pow_(out: Out, base: Operand, exponent: Operand) -> Value:
    z = cast(base, out.dtype)
    if isinstance(exponent, int | float | complex) and exponent in _SHORT_POWERS:
        return _SHORT_POWERS[exponent](z)
    return cast(power(z, cast(exponent, out.dtype)), out.dtype)


def log_add_exp(z: Value, w: Value) -> Value:
    is_first_less = complexes.real(z) < complexes.real(w)
    larger, smaller = ops.where(is_first_less, w, z), ops.where(is_first_less, z, w)
    is_nothing = ops.equal(complexes.real(smaller), -math.inf)
    return ops.where(is_nothing, larger, larger + log1p(exp(smaller - larger)))


complex_lowering(aten.logaddexp.default)(pointwise(log_add_exp))
