"""Factories of evenly spaced numbers, index patterns and windows."""

import math

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.promotion import Operand, Scalar, cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.searching import coordinates_of_true


def evenly_spaced(start: Value, end: Value, count: int) -> Value:
    """`linspace` in the dtype of its ends, rounded as on the CPU, as histogram bins require."""
    dtype = start.dtype
    if count < 2:
        return ops.broadcast_to(start, [count])
    steps = dtype if dtype.is_float else DType.f64

    def rounded(x: Operand) -> Value:
        return widen(cast(x, steps))

    start, end = rounded(start), rounded(end)
    step = rounded(rounded(end - start) / rounded(count - 1))
    origin, distance = _from_nearer_end(start, end, count)
    if steps in (DType.f16, DType.bf16):
        return cast(origin + rounded(step * rounded(distance)), dtype)
    return cast(_fused_multiply_add(step, cast(distance, steps), origin), dtype)


def _from_nearer_end(start: Value, end: Value, count: int) -> tuple[Value, Value]:
    position = ops.iota([count], 0)
    is_early = position < count // 2
    return ops.where(is_early, start, end), ops.where(is_early, position, position - (count - 1))


def _fused_multiply_add(step: Value, whole: Value, origin: Value) -> Value:
    """`step * whole + origin` in f64, with the product kept exact for a small whole number."""
    is_narrow = step.dtype is DType.f32
    step, whole, origin = (cast(each, DType.f64) for each in (step, whole, origin))
    plain = origin + step * whole
    if is_narrow:
        return plain
    leading = cast(cast(step, DType.f32), DType.f64)
    in_parts = origin + leading * whole + (step - leading) * whole
    return ops.where(prims.abs_(leading) < math.inf, in_parts, plain)


@lowering(aten.linspace.default)
def linspace(out: Out, start: Operand, end: Operand, count: int, dtype: DType | None) -> Value:
    return evenly_spaced(cast(start, out.dtype), cast(end, out.dtype), count)


@lowering(aten.logspace.default)
def logspace(
    out: Out, start: Operand, end: Operand, count: int, base: float, dtype: DType | None
) -> Value:
    if count < 2:
        exponents = ops.broadcast_to(cast(start, DType.f64), out.shape)
    else:
        start, end = (cast(cast(each, out.dtype), DType.f64) for each in (start, end))
        span = cast(cast(end - start, out.dtype), DType.f64) if out.dtype.is_float else end - start
        origin, distance = _from_nearer_end(start, end, count)
        exponents = origin + span / (count - 1) * cast(distance, DType.f64)
    if out.dtype.is_float:
        return cast(ops.elementwise("pow", base, exponents), out.dtype)
    raise Unsupported("the last bit of a power decides which integer it truncates to")


@lowering(aten.range.step)
def inclusive_range(
    out: Out, start: Scalar, end: Scalar, step: Scalar, dtype: DType | None
) -> Value:
    exact = DType.f64 if out.dtype.is_float else DType.i64
    return cast(cast(start, exact) + ops.iota(out.shape, 0, exact) * cast(step, exact), out.dtype)


@lowering(aten.eye.default, aten.eye.m)
def eye(out: Out, *how: object) -> Value:
    return cast(ops.equal(ops.iota(out.shape, 0), ops.iota(out.shape, 1)), out.dtype)


def _diagonal_numbers(rows: Dim, columns: Dim) -> Value:
    return ops.iota([rows, columns], 1) - ops.iota([rows, columns], 0)


def _indices_of(out: Out, mask: Value) -> Value:
    if out.type.is_empty:
        return ops.full(out.type, 0)
    return cast(ops.swap_axes(coordinates_of_true(mask, out.shape[1], 0)), out.dtype)


@lowering(aten.tril_indices.default)
def tril_indices(out: Out, rows: int, columns: int, offset: int, dtype: DType | None) -> Value:
    return _indices_of(out, _diagonal_numbers(rows, columns) <= offset)


@lowering(aten.triu_indices.default)
def triu_indices(out: Out, rows: int, columns: int, offset: int, dtype: DType | None) -> Value:
    return _indices_of(out, _diagonal_numbers(rows, columns) >= offset)
