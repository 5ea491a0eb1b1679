"""Short formulas over floats that lowerings and target rewrites share."""

import math
from collections.abc import Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value

_INTEGER_OF_WIDTH = {16: DType.i16, 32: DType.i32, 64: DType.i64}


def bits_of(x: Value) -> Value:
    """A float's bits, as a signed integer."""
    return prims.bitcast(x, dtype=_INTEGER_OF_WIDTH[x.dtype.bits])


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
