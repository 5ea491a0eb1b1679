"""Rounded quotients, remainders and common divisors.

These jump at whole quotients, so half types must round exactly where the CPU kernels do.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.arithmetic import div
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.iteration import iterate
from pyxc.lower.aten.promotion import Operand, cast, pointwise, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _rounded(x: Operand, dtype: DType) -> Value:
    return widen(cast(x, dtype))


def _operands(out: Out, x: Operand, y: Operand) -> tuple[Value, Value]:
    top, bottom = (ops.broadcast_to(_rounded(each, out.dtype), out.shape) for each in (x, y))
    if out.dtype.is_float or (isinstance(y, int) and out.dtype.cast(y)):
        return top, bottom
    check_all(ops.not_equal(bottom, 0), "RuntimeError", "ZeroDivisionError")
    return top, ops.where(ops.equal(bottom, 0), 1, bottom)


def _was_rounded_up(left: Value, bottom: Value) -> Value:
    """Whether a truncated quotient that leaves this remainder is above the true one."""
    return ops.not_equal(left, 0) & ((left < 0) ^ (bottom < 0))


@lowering(aten.fmod.Tensor, probe_value=1)
def fmod(out: Out, x: Operand, y: Operand) -> Value:
    return cast(prims.rem(*_operands(out, x, y)), out.dtype)


@lowering(aten.remainder.Tensor, probe_value=1)
def remainder(out: Out, x: Operand, y: Operand) -> Value:
    top, bottom = _operands(out, x, y)
    left = prims.rem(top, bottom)
    return cast(ops.where(_was_rounded_up(left, bottom), left + bottom, left), out.dtype)


@lowering(aten.floor_divide.default, probe_value=1)
def floor_divide(out: Out, x: Operand, y: Operand) -> Value:
    return divide(out, x, y, "floor")


@lowering(aten.div.Tensor_mode, probe_value=1)
def divide(out: Out, x: Operand, y: Operand, rounding: str | None) -> Value:
    if rounding is None:
        return div(out, x, y)
    top, bottom = _operands(out, x, y)
    if not out.dtype.is_float:
        if rounding == "trunc":
            return top / bottom
        return top / bottom - cast(_was_rounded_up(prims.rem(top, bottom), bottom), out.dtype)
    steps = out.dtype
    if not isinstance(y, Value) or y.size == 1:
        bottom, steps = ops.broadcast_to(cast(y, out.math), out.shape), out.math
    if rounding == "trunc":
        return cast(floats.truncate(_rounded(top / bottom, steps)), out.dtype)
    return cast(_floor_quotient(top, bottom, steps), out.dtype)


def _floor_quotient(top: Value, bottom: Value, steps: DType) -> Value:
    """Python's `//`. `floor(top / bottom)` is one too high where the quotient rounds up."""
    left, plain = prims.rem(top, bottom), top / bottom
    near = _rounded(_rounded(top - left, steps) / bottom, steps)
    near = _rounded(near - cast(_was_rounded_up(left, bottom), top.dtype), steps)
    whole = prims.floor(near)
    whole = ops.where(near - whole > 0.5, whole + 1, whole)
    whole = ops.where(ops.equal(near, 0), floats.copy_sign(near, plain), whole)
    return ops.where(ops.equal(bottom, 0), plain, whole)


def _greatest_common_divisor(x: Value, y: Value) -> Value:
    def euclid(larger: Value, smaller: Value) -> list[Value]:
        return [smaller, prims.rem(larger, ops.where(ops.equal(smaller, 0), 1, smaller))]

    return iterate(lambda _, smaller: ops.not_equal(smaller, 0), euclid, _size(x), _size(y))[0]


def _size(x: Value) -> Value:
    return x if x.dtype is DType.u8 else prims.abs_(x)


lowering(aten.gcd.default)(pointwise(_greatest_common_divisor))


@lowering(aten.lcm.default)
@pointwise
def lcm(x: Value, y: Value) -> Value:
    shared = _greatest_common_divisor(x, y)
    # C multiplies narrow integers as `int`, so they wrap only after the sign is dropped.
    dtype = DType.i64 if x.dtype is DType.i64 else DType.i32
    return prims.abs_(cast(x / ops.where(ops.equal(shared, 0), 1, shared), dtype) * cast(y, dtype))
