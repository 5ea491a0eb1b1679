"""Ops on a float's representation: its whole part, sign, exponent and neighbours."""

import math

import torch

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.elementary import times_power_of_two
from pyxc.lower.aten.promotion import TORCH_DTYPES, Operand, cast, pointwise, widen
from pyxc.lower.aten.registry import Out, aten, lowering

lowering(aten.round.default)(pointwise(lambda x: prims.round_(x) if x.dtype.is_float else x))
lowering(aten.trunc.default)(pointwise(lambda x: floats.truncate(x) if x.dtype.is_float else x))
lowering(aten.frac.default)(pointwise(lambda x: x - floats.truncate(x)))


@lowering(aten.round.decimals)
def round_to_decimals(out: Out, x: Value, decimals: int) -> Value:
    if not x.dtype.is_float:
        return x
    x, scale = widen(x), cast(10.0 ** abs(decimals) if abs(decimals) < 309 else math.inf, out.math)
    rounded = prims.round_(x / scale) * scale if decimals < 0 else prims.round_(x * scale) / scale
    return cast(rounded, out.dtype)


@lowering(aten.signbit.default)
def signbit(out: Out, x: Value) -> Value:
    return floats.sign_bit(x) if x.dtype.is_float else cast(x, DType.i64) < 0


@lowering(aten.copysign.Tensor)
def copysign(out: Out, size: Value, sign: Operand) -> Value:
    return floats.copy_sign(cast(size, out.dtype), cast(sign, out.dtype))


def _rank(x: Value) -> Value:
    """An integer that counts floats from zero. Unlike the floats, it is never flushed."""
    bits = floats.bits_of(x)
    return ops.where(bits < 0, -(bits & bits.dtype.highest), bits)


@lowering(aten.nextafter.default)
def nextafter(out: Out, x: Value, goal: Value) -> Value:
    x, goal = cast(x, out.dtype), cast(goal, out.dtype)
    here, there, bits = _rank(x), _rank(goal), floats.bits_of(x)
    stepped = ops.where((here < there) ^ (here < 0), bits + 1, bits - 1)
    least = (floats.bits_of(goal) & bits.dtype.lowest) | 1
    stepped = ops.where(ops.equal(here, 0), least, stepped)
    stepped = ops.where(ops.equal(here, there), floats.bits_of(goal), stepped)
    is_nan = ops.is_nan(widen(x)) | ops.is_nan(widen(goal))
    nan = floats.bits_of(cast(math.nan, out.dtype))
    return prims.bitcast(ops.where(is_nan, nan, stepped), dtype=out.dtype)


@lowering(aten.frexp.Tensor)
def frexp(out: Out, x: Value) -> list[Value]:
    x = widen(x)
    places = x.dtype.significand_bits - 1
    bias = 2 ** (x.dtype.bits - places - 2) - 1
    bits = floats.bits_of(x)
    size = bits & bits.dtype.highest
    # A denormal's bits count its units, and converting that count normalizes it.
    is_denormal = size < 1 << places
    normal = ops.where(is_denormal, floats.bits_of(cast(size, x.dtype)), size)
    exponent = (normal >> places) - (bias - 1)
    exponent = ops.where(is_denormal, exponent - (bias - 1 + places), exponent)
    fraction = (normal & (1 << places) - 1) | (bias - 1) << places
    mantissa = floats.copy_sign(prims.bitcast(fraction, dtype=x.dtype), x)
    is_ordinary = (size > 0) & (prims.abs_(x) < math.inf)
    return [
        cast(ops.where(is_ordinary, mantissa, x), out.dtype),
        cast(ops.where(is_ordinary, exponent, 0), DType.i32),
    ]


@lowering(aten.ldexp.Tensor)
def ldexp(out: Out, x: Value, exponent: Value) -> Value:
    if x.dtype.is_float and not exponent.dtype.is_float:
        return cast(times_power_of_two(cast(x, out.math), exponent), out.dtype)
    power = cast(ops.elementwise("pow", 2.0, cast(exponent, out.math)), out.dtype)
    return cast(cast(x, out.math) * widen(power), out.dtype)


@lowering(aten.isinf.default)
def isinf(out: Out, x: Value) -> Value:
    return floats.is_infinite(widen(x)) if x.dtype.is_float else ops.full(out.type, False)


@lowering(aten.isposinf.default)
def isposinf(out: Out, x: Value) -> Value:
    return ops.equal(widen(x), math.inf) if x.dtype.is_float else ops.full(out.type, False)


@lowering(aten.isneginf.default)
def isneginf(out: Out, x: Value) -> Value:
    return ops.equal(widen(x), -math.inf) if x.dtype.is_float else ops.full(out.type, False)


@lowering(aten.nan_to_num.default)
def nan_to_num(
    out: Out, x: Value, nan: float | None, above: float | None, below: float | None
) -> Value:
    if not x.dtype.is_float:
        return x
    wide, largest = widen(x), torch.finfo(TORCH_DTYPES[x.dtype]).max
    x = ops.where(ops.is_nan(wide), 0.0 if nan is None else nan, x)
    x = ops.where(ops.equal(wide, math.inf), largest if above is None else above, x)
    return ops.where(ops.equal(wide, -math.inf), -largest if below is None else below, x)
