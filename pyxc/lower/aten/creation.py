"""Ops that fill, copy and convert."""

from typing import Any

from pyxc.ir import ops
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.promotion import Operand, Scalar, cast
from pyxc.lower.aten.registry import Out, aten, lowering


@lowering(aten.fill.Tensor, dynamic_scalars="value")
@lowering(aten.copy.default)
def fill(out: Out, old: Value, new: Operand) -> Value:
    return ops.broadcast_to(cast(new, out.dtype), out.shape)


# The device builds factories from `empty` and `fill_`. These serve captured graphs.
@lowering(
    aten.zero.default,
    aten.zeros.default,
    aten.zeros_like.default,
    aten.new_zeros.default,
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.empty_permuted.default,
    aten.empty_like.default,
    aten.new_empty.default,
    aten.new_empty_strided.default,
)
def zeros(out: Out, *how: object) -> Value:
    return ops.full(out.type, 0)


@lowering(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(out: Out, *how: object) -> Value:
    return ops.full(out.type, 1)


@lowering(aten.scalar_tensor.default)
@lowering(
    aten.full.default, aten.full_like.default, aten.new_full.default, dynamic_scalars="fill_value"
)
def full(out: Out, *how: Any) -> Value:
    *_, number, _dtype = how
    return ops.broadcast_to(cast(number, out.dtype), out.shape)


@lowering(aten.clone.default, aten.lift_fresh_copy.default, aten._to_copy.default)
def to_copy(out: Out, x: Value, dtype: DType | None = None) -> Value:
    return cast(x, out.dtype)


@lowering(aten.arange.default)
def arange_to(out: Out, end: Scalar, dtype: DType | None) -> Value:
    return arange(out, 0, end, 1, dtype)


@lowering(aten.arange.start)
def arange_between(out: Out, start: Scalar, end: Scalar, dtype: DType | None) -> Value:
    return arange(out, start, end, 1, dtype)


# No bound may become an input, since together they fix the result's size.
@lowering(aten.arange.start_step)
def arange(out: Out, start: Scalar, end: Scalar, step: Scalar, dtype: DType | None) -> Value:
    is_whole = not (isinstance(start, float) or isinstance(step, float))
    # An integer range truncates its start and its step first.
    exact = DType.f64 if out.dtype.is_float and not is_whole else DType.i64
    return cast(cast(start, exact) + ops.iota(out.shape, 0, exact) * cast(step, exact), out.dtype)
