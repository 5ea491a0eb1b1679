"""Comparisons, logical and bitwise ops, and choosing by a mask."""

import operator
from collections.abc import Callable

from pyxc.ir import ops
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.indexing import fitted
from pyxc.lower.aten.promotion import Operand, cast, common_dtype, pointwise, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def lower(out: Out, x: Operand, y: Operand) -> Value:
        dtype = common_dtype(x, y)
        sides = (cast(each, dtype) for each in (x, y))
        return compare(*(cast(v, DType.u8) if dtype is DType.i1 else widen(v) for v in sides))

    return lower


for _op, _compare in {
    aten.eq.Tensor: ops.equal,
    aten.ne.Tensor: ops.not_equal,
    aten.lt.Tensor: operator.lt,
    aten.le.Tensor: operator.le,
    aten.gt.Tensor: operator.gt,
    aten.ge.Tensor: operator.ge,
}.items():
    lowering(_op, dynamic_scalars="other")(_comparison(_compare))

# A logical op is the bitwise op with a bool result, to which `pointwise` converts the operands.
lowering(aten.logical_and.default, aten.bitwise_and.Tensor)(pointwise(operator.and_))
lowering(aten.logical_or.default, aten.bitwise_or.Tensor)(pointwise(operator.or_))
lowering(aten.logical_xor.default, aten.bitwise_xor.Tensor)(pointwise(operator.xor))
lowering(aten.logical_not.default, aten.bitwise_not.default)(pointwise(operator.invert))


def _fits(count: Value) -> Value:
    return (count >= 0) & (count < count.dtype.bits)


@lowering(aten.bitwise_left_shift.Tensor, aten.__lshift__.Tensor)
@pointwise
def shift_left(x: Value, count: Value) -> Value:
    return ops.where(_fits(count), x << (count & (x.dtype.bits - 1)), 0)


@lowering(aten.bitwise_right_shift.Tensor, aten.__rshift__.Tensor)
@pointwise
def shift_right(x: Value, count: Value) -> Value:
    # The primitive shifts in zeros. Inverting before and after turns those into the sign.
    sign = -cast(x < 0, x.dtype)
    return ops.where(_fits(count), (x ^ sign) >> (count & (x.dtype.bits - 1)), 0) ^ sign


@lowering(aten.isnan.default)
def isnan(out: Out, x: Value) -> Value:
    return ops.is_nan(widen(x))


@lowering(aten.where.self)
def where(out: Out, condition: Value, x: Operand, y: Operand) -> Value:
    return ops.where(cast(condition, DType.i1), cast(x, out.dtype), cast(y, out.dtype))


@lowering(aten.masked_fill.Tensor, dynamic_scalars="value")
def masked_fill(out: Out, x: Value, mask: Value, value: Operand) -> Value:
    return where(out, mask, fitted(value, out.dtype), x)


@lowering(aten.tril.default)
def tril(out: Out, x: Value, diagonal: int) -> Value:
    return ops.where(_diagonal_numbers(x) <= diagonal, x, 0)


@lowering(aten.triu.default)
def triu(out: Out, x: Value, diagonal: int) -> Value:
    return ops.where(_diagonal_numbers(x) >= diagonal, x, 0)


def _diagonal_numbers(x: Value) -> Value:
    return ops.iota(x.shape[-2:], 1) - ops.iota(x.shape[-2:], 0)
