"""Conversions between `f32` and the half types, as arithmetic on their bits."""

from typing import TYPE_CHECKING

from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.lower.codegen.loops.ir import Register

if TYPE_CHECKING:
    from pyxc.lower.codegen.loops.arithmetic import Arithmetic

# An f16 has this many fewer bits of significand than an f32, and this much less bias, in place.
_DROPPED, _REBIAS = 13, (127 - 15) << 23
_F16_INFINITY, _F16_NAN, _F16_LEAST_NORMAL, _F16_SIGN = 0x7C00, 0x7E00, 0x0400, 0x8000


def widen(m: "Arithmetic", x: Register) -> Register:
    bits = m.convert(m.bitcast(x, DType.i16), DType.i32)
    if x.dtype is DType.bf16:
        return m.bitcast(m.shift(bits, 16), DType.f32)
    size = m.apply(prims.and_, bits, _F16_SIGN - 1)
    normal = m.apply(prims.add, m.shift(size, _DROPPED), _REBIAS)
    is_finite = m.apply(prims.less, size, _F16_INFINITY)
    wide = m.apply(prims.select, is_finite, normal, m.apply(prims.add, normal, _REBIAS))
    denormal = m.bitcast(m.apply(prims.mul, m.convert(size, DType.f32), 2.0**-24), DType.i32)
    wide = m.apply(prims.select, m.apply(prims.less, size, _F16_LEAST_NORMAL), denormal, wide)
    sign = m.shift(m.apply(prims.and_, bits, _F16_SIGN), 16)
    return m.bitcast(m.apply(prims.or_, wide, sign), DType.f32)


def narrow(m: "Arithmetic", x: Register, dtype: DType) -> Register:
    bits, is_nan = m.bitcast(x, DType.i32), m.apply(prims.not_equal, x, x)
    if dtype is DType.bf16:
        kept = m.apply(prims.select, is_nan, 0x7FC0, _rounded(m, bits, 16))
    else:
        sign = m.apply(prims.and_, m.shift(bits, -16), _F16_SIGN)
        size = m.apply(prims.select, is_nan, _F16_NAN, _f16_size(m, m.apply(prims.abs_, x)))
        kept = m.apply(prims.or_, size, sign)
    return m.bitcast(m.convert(kept, DType.i16), dtype)


def _f16_size(m: "Arithmetic", size: Register) -> Register:
    normal = _rounded(m, m.apply(prims.sub, m.bitcast(size, DType.i32), _REBIAS), _DROPPED)
    # The last place of 0.5 is that of a denormal f16, so the addition does the rounding.
    denormal = m.apply(prims.and_, m.bitcast(m.apply(prims.add, size, 0.5), DType.i32), 0x7FF)
    is_denormal = m.apply(prims.less, size, 2.0**-14)
    return m.apply(prims.select, is_denormal, denormal, m.apply(prims.min_, normal, _F16_INFINITY))


def _rounded(m: "Arithmetic", bits: Register, dropped: int) -> Register:
    """To nearest even: adds just under half of the last kept place, and that place's bit."""
    last = m.apply(prims.and_, m.shift(bits, -dropped), 1)
    half = m.apply(prims.add, last, (1 << dropped - 1) - 1)
    return m.shift(m.apply(prims.add, bits, half), -dropped)
