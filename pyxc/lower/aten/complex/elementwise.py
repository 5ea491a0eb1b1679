"""Elementwise ops that treat a complex number's parts, size or conjugate."""

from pyxc.errors import Unsupported
from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes, floats
from pyxc.ir.library.complexes import conjugate, join, parts
from pyxc.lower.aten import random, rounding, sequences
from pyxc.lower.aten.complex import functions
from pyxc.lower.aten.promotion import Operand, RuntimeScalar, Scalar, cast, pointwise
from pyxc.lower.aten.registry import Out, aten, complex_lowering, holds_for_complex, lowering

holds_for_complex(aten.complex.default, aten.polar.default)
lowering(aten.complex.default)(lambda out, x, y: join(x, y))
lowering(aten.polar.default)(lambda out, r, turn: join(r * prims.cos(turn), r * prims.sin(turn)))

# On the device these are views, and record nothing. They serve graphs that PyTorch captured.
holds_for_complex(aten.view_as_real.default, aten.view_as_complex.default, aten._conj.default)
lowering(aten.view_as_real.default)(lambda out, z: complexes.as_pairs(z))
lowering(aten.view_as_complex.default)(lambda out, pairs: complexes.from_pairs(pairs))
lowering(aten._conj.default)(pointwise(conjugate))

complex_lowering(aten.conj_physical.default, aten._conj_physical.default)(pointwise(conjugate))
complex_lowering(aten.sgn.default)(pointwise(complexes.direction))
complex_lowering(aten.abs.default)(lambda out, z: complexes.magnitude(z))
complex_lowering(aten.angle.default)(lambda out, z: functions.angle(z))


@complex_lowering(aten.isinf.default)
def isinf(out: Out, z: Value) -> Value:
    x, y = parts(z)
    return floats.is_infinite(x) | floats.is_infinite(y)


@complex_lowering(aten.nan_to_num.default)
def nan_to_num(out: Out, z: Value, *replacements: float | None) -> Value:
    return complexes.each_part(lambda part: rounding.nan_to_num(out, part, *replacements), z)


@complex_lowering(aten.ldexp.Tensor)
@pointwise
def ldexp(z: Value, exponent: Value) -> Value:
    return z * cast(functions.power(cast(2, z.dtype), exponent), z.dtype)


@complex_lowering(aten.tanh_backward.default)
@pointwise
def tanh_backward(grad: Value, y: Value) -> Value:
    return grad * conjugate(1 - y * y)


@complex_lowering(aten.sigmoid_backward.default)
@pointwise
def sigmoid_backward(grad: Value, y: Value) -> Value:
    return grad * conjugate((1 - y) * y)


def _for_pairs(out: Out) -> Out:
    return Out((out.type.with_dtype(out.dtype.part).with_shape((*out.shape, 2)),))


@complex_lowering(aten.uniform.default)
def uniform(out: Out, like: Value, low: Scalar, high: Scalar, **counter: random.Counter) -> Value:
    return complexes.from_pairs(random.uniform(_for_pairs(out), like, low, high, **counter))


@complex_lowering(aten.normal_functional.default)
def normal_like(
    out: Out, like: Value, mean: Scalar, std: Scalar, **counter: random.Counter
) -> Value:
    """Each part has the whole mean and half the variance."""
    pairs = _for_pairs(out)
    spread = RuntimeScalar(cast(std, pairs.math) * 0.5**0.5)
    return complexes.from_pairs(random.normal(pairs, mean, spread, **counter))


def _evenly_spaced(start: Operand, end: Operand, count: int, dtype: DType) -> Value:
    if not dtype.is_complex:
        raise Unsupported("its ends are complex and its result is not")
    ends = zip(parts(cast(start, dtype)), parts(cast(end, dtype)), strict=True)
    return join(*(sequences.evenly_spaced(first, last, count) for first, last in ends))


@complex_lowering(aten.linspace.default)
def linspace(out: Out, start: Operand, end: Operand, count: int, dtype: object) -> Value:
    return _evenly_spaced(start, end, count, out.dtype)


@complex_lowering(aten.logspace.default)
def logspace(
    out: Out, start: Operand, end: Operand, count: int, base: float, dtype: object
) -> Value:
    exponents = _evenly_spaced(start, end, count, out.dtype)
    return cast(functions.power(cast(base, out.dtype), exponents), out.dtype)
