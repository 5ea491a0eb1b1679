"""Short formulas over floats that lowerings and target rewrites share."""

import math
from collections.abc import Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value

INTEGER_OF_WIDTH = {16: DType.i16, 32: DType.i32, 64: DType.i64}


def bits_of(x: Value) -> Value:
    """A float's bits, as a signed integer."""
    return prims.bitcast(x, dtype=INTEGER_OF_WIDTH[x.dtype.bits])


def sign_bit(x: Value) -> Value:
    """Like `x < 0`, but true of -0 too."""
    return bits_of(x) < 0


def copy_sign(size: Value, sign: Value) -> Value:
    bits = bits_of(size)
    joined = (bits & bits.dtype.highest) | (bits_of(sign) & bits.dtype.lowest)
    return prims.bitcast(joined, dtype=size.dtype)


def is_infinite(x: Value) -> Value:
    return ops.equal(prims.abs_(x), math.inf)


def is_whole(x: Value) -> Value:
    return ops.equal(prims.floor(x), x)


def truncate(x: Value) -> Value:
    return copy_sign(prims.floor(prims.abs_(x)), x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The sum of `coefficients[n] * x**n`, by Horner's rule."""
    total = ops.full(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def hypot(x: Value, y: Value) -> Value:
    """`sqrt(x * x + y * y)` in `f32` or `f64`, where the squares may be out of range."""
    # Scaling by a power of two keeps the squares in range, and rounds nothing.
    limit = 2.0 ** (40 if x.dtype is DType.f32 else 400)
    longer = ops.maximum(prims.abs_(x), prims.abs_(y))
    scale = ops.where(longer > limit, limit**-2, ops.full(longer.type, 1))
    scale = ops.where(longer < 1 / limit, limit**2, scale)
    first, second = x * scale, y * scale
    length = prims.sqrt(first * first + second * second) / scale
    return ops.where(is_infinite(x) | is_infinite(y), math.inf, length)


def negated_where(flag: Value, x: Value) -> Value:
    """Negates by flipping the sign bit. A driver may compute `0 - x`, and lose a zero's sign."""
    bits = bits_of(x)
    return prims.bitcast(ops.where(flag, bits ^ bits.dtype.lowest, bits), dtype=x.dtype)


def at_least_f32(dtype: DType) -> DType:
    return dtype if dtype is DType.f64 else DType.f32
