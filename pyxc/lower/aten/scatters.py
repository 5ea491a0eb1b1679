"""Ops that write or combine values at positions from a tensor."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import at_least_1d, conformed
from pyxc.lower.aten.indexing import check_all, checked, fitted, flat_updates, put_along, put_rows
from pyxc.lower.aten.promotion import Operand, Scalar, cast, widen
from pyxc.lower.aten.reductions import as_number, finish
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.searching import ranks_among_true

# The primitive behind each of ATen's names for a reduction.
COMBINATIONS = {
    **dict.fromkeys(["add", "sum", "mean"], "add"),
    **dict.fromkeys(["multiply", "prod"], "mul"),
    **dict.fromkeys(["max", "amax"], "max"),
    **dict.fromkeys(["min", "amin"], "min"),
}


def _rows_of(x: Value, dim: int) -> Value:
    return ops.move_axis(at_least_1d(x), dim, 0)


def _from_rows(out: Out, table: Value, dim: int) -> Value:
    return cast(ops.reshape(ops.move_axis(table, 0, dim), out.shape), out.dtype)


def _put(out: Out, x: Value, dim: int, rows: Value, updates: Value, accumulate: bool) -> Value:
    x = at_least_1d(x)
    return cast(
        ops.reshape(put_along(x, dim % x.rank, rows, updates, accumulate), out.shape), out.dtype
    )


@lowering(aten.index_add.default)
def index_add(out: Out, x: Value, dim: int, index: Value, source: Value, alpha: Scalar) -> Value:
    # The CPU kernel hands these calls to `scatter_add`, which raises another type.
    as_scatter = x.rank > 1 and dim % x.rank in (0, x.rank - 1) and index.dtype is DType.i64
    error = "RuntimeError" if as_scatter and alpha == 1 else "IndexError"
    rows = checked(ops.flatten(index), at_least_1d(x).shape[dim], "index_add", error)
    scale = widen(cast(alpha, x.dtype))
    updates = source & scale if x.dtype is DType.i1 else widen(source) * scale
    return _put(out, widen(x), dim, rows, _rows_of(updates, dim), accumulate=True)


@lowering(aten.index_copy.default)
def index_copy(out: Out, x: Value, dim: int, index: Value, source: Value) -> Value:
    rows = checked(ops.flatten(index), at_least_1d(x).shape[dim], "index_copy")
    return _put(out, x, dim, rows, _rows_of(source, dim), accumulate=False)


def _from_either_end(index: Value, size: Dim, op: str) -> Value:
    index = cast(index, DType.i64)
    return checked(ops.where(index < 0, index + cast(size, DType.i64), index), size, op)


@lowering(aten.index_fill.int_Tensor, dynamic_scalars="value")
def index_fill(out: Out, x: Value, dim: int, index: Value, value: Operand) -> Value:
    if x.type.is_empty:
        return x
    table = _rows_of(x, dim)
    rows = _from_either_end(ops.flatten(index), table.shape[0], "index_fill")
    updates = ops.broadcast_to(fitted(value, x.dtype), (rows.size, *table.shape[1:]))
    return _put(out, x, dim, rows, updates, accumulate=False)


@lowering(aten.take.default)
def take(out: Out, x: Value, index: Value) -> Value:
    return prims.gather(ops.flatten(x), _from_either_end(index, x.size, "take"))


@lowering(aten.put.default)
def put(out: Out, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    places = _from_either_end(ops.flatten(index), x.size, "put")
    return ops.reshape(put_rows(ops.flatten(x), places, ops.flatten(source), accumulate), x.shape)


@lowering(aten.masked_scatter.default)
def masked_scatter(out: Out, x: Value, mask: Value, source: Value) -> Value:
    ranks = ranks_among_true(ops.flatten(ops.broadcast_to(mask, out.shape)))
    message = "masked_scatter: the source has fewer elements than the mask selects"
    check_all(ranks < cast(source.size, DType.i64), "RuntimeError", message)
    return ops.where(mask, ops.reshape(prims.gather(ops.flatten(source), ranks), out.shape), x)


@lowering(aten.masked_scatter_backward.default)
def masked_scatter_backward(out: Out, grad: Value, mask: Value, sizes: object) -> Value:
    shape = ops.common_shape(grad.shape, mask.shape)
    grad, mask = (ops.flatten(ops.broadcast_to(each, shape)) for each in (grad, mask))
    zeros = ops.flatten(ops.full(out.type, 0))
    return ops.reshape(put_rows(zeros, ranks_among_true(mask), grad, accumulate=False), out.shape)


def identity_of(how: str, dtype: DType) -> Number:
    return {"add": 0, "mul": 1, "max": dtype.lowest, "min": dtype.highest}[COMBINATIONS[how]]


def combine_rows(table: Value, rows: Value, updates: Value, how: str) -> Value:
    return prims.scatter(table, rows, updates, accumulate=True, combine=COMBINATIONS[how])


def _reduce_rows(table: Value, rows: Value, updates: Value, how: str, include_self: bool) -> Value:
    table, updates = as_number(table), as_number(conformed(updates, (rows.size, *table.shape[1:])))
    if not include_self:
        neutral = ops.full(updates.type, identity_of(how, table.dtype))
        table = put_rows(table, rows, neutral, accumulate=False)
    result = combine_rows(table, rows, updates, how)
    if how != "mean":
        return result
    counts = ops.full(table.type.with_shape(table.shape[:1]), include_self)
    counts = put_rows(counts, rows, ops.full(rows.type.with_dtype(table.dtype), 1), accumulate=True)
    counts = ops.broadcast(ops.where(ops.equal(counts, 0), 1, counts), table.shape, [0])
    mean = result / counts
    if table.dtype.is_float:
        return mean
    was_rounded_up = ops.not_equal(mean * counts, result) & ((result < 0) ^ (counts < 0))
    return mean - cast(was_rounded_up, mean.dtype)


@lowering(aten.index_reduce.default)
def index_reduce(
    out: Out, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool
) -> Value:
    table = _rows_of(x, dim)
    rows = checked(ops.flatten(index), table.shape[0], "index_reduce")
    return _from_rows(out, _reduce_rows(table, rows, _rows_of(source, dim), how, include_self), dim)


@lowering(aten.scatter_reduce.two, aten.scatter.reduce)
def scatter_reduce(
    out: Out, x: Value, dim: int, index: Value, source: Operand, how: str, include_self: bool = True
) -> Value:
    if index.type.is_empty:
        return x
    places, updates = flat_updates(x, dim, index, source)
    return finish(out, _reduce_rows(ops.flatten(x), places, updates, how, include_self))
