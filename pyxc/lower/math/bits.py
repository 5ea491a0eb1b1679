"""A float as an integer times a power of two."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats


def bias_of(dtype: DType) -> int:
    return (1 << (dtype.bits - dtype.significand_bits - 1)) - 1


def taken_apart(x: Value) -> tuple[Value, Value]:
    """The `i64` pair `m, e` for which `abs(x)` is `m * 2 ** (e - bias - fraction bits)`."""
    fraction_bits = x.dtype.significand_bits - 1
    bits = ops.convert(floats.bits_of(prims.abs_(x)), DType.i64)
    exponent, fraction = bits >> fraction_bits, bits & ((1 << fraction_bits) - 1)
    whole = ops.where(exponent > 0, fraction | (1 << fraction_bits), fraction)
    return whole, ops.maximum(exponent, 1)


def times_power_of_two(x: Value, exponent: Value) -> Value:
    """Scales in two steps, since the power of two may be out of range when the result is not."""
    bias, integer = bias_of(x.dtype), floats.bits_of(x).dtype
    exponent = ops.convert(ops.minimum(ops.maximum(exponent, 2 - 2 * bias), 2 * bias), integer)
    first = (exponent + 2 * bias) >> 1
    for biased in (first, exponent + 2 * bias - first):
        x = x * prims.bitcast(biased << (x.dtype.significand_bits - 1), dtype=x.dtype)
    return x
