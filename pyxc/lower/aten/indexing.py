"""Ops that take positions from a tensor. Each checks them, and raises what the CPU raises."""

import math
from collections.abc import Sequence

import torch

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import TensorType
from pyxc.lower.aten.axes import at_least_1d, conformed
from pyxc.lower.aten.promotion import TORCH_DTYPES, Operand, cast, math_dtype
from pyxc.lower.aten.registry import Out, aten, lowering

# An axis that is this many times longer than its indices is written without a transpose.
_SPARSE_WRITE = 4


def check_all(holds: Value, error: str, message: str) -> None:
    prims.check.apply(~ops.any_(~holds, range(holds.rank)), error=error, message=message)


@lowering(aten._assert_async.default, aten._assert_async.msg, probe_value=1)
def assert_true(out: Out, x: Value, message: str = "") -> list[Value]:
    check_all(cast(x, DType.i1), "RuntimeError", message or "an asserted tensor is zero")
    return []


def in_range(index: Value, size: Dim) -> Value:
    return (index >= 0) & (index < cast(size, index.dtype))


def checked(index: Value, size: Dim, op: str, error: str = "IndexError") -> Value:
    index = cast(index, DType.i64)
    message = f"{op}: an index is out of range for a dimension of size {size}"
    check_all(in_range(index, size), error, message)
    return index


def fitted(number: Operand, dtype: DType) -> Value:
    """A fill value. The CPU reads one that is a tensor, and refuses it if it overflows `dtype`."""
    if isinstance(number, Value) and dtype not in (number.dtype, DType.i1):
        x = cast(complexes.real(number), DType.f64)
        if dtype.is_inexact:
            size = prims.abs_(x)
            fits = ~((size > torch.finfo(TORCH_DTYPES[dtype]).max) & (size < math.inf))
        else:
            wraps = dtype is DType.u8 and not number.dtype.is_inexact
            fits = (x >= (-255 if wraps else dtype.lowest)) & (x <= dtype.highest)
        if not dtype.is_complex:
            fits = fits & ops.equal(complexes.imag(number), 0)
        check_all(fits, "RuntimeError", f"a value cannot be converted to {dtype} without overflow")
    return cast(number, dtype)


@lowering(aten.embedding.default)
def embedding(out: Out, table: Value, ids: Value, *for_the_gradient: object) -> Value:
    return prims.gather(table, checked(ids, table.shape[0], "embedding"))


@lowering(aten.embedding_dense_backward.default)
def embedding_backward(
    out: Out, grad: Value, ids: Value, rows: Dim, padding_row: int, by_frequency: bool
) -> Value:
    ids = ops.flatten(cast(ids, DType.i64))
    grad = ops.reshape(cast(grad, out.math), (ids.size, out.shape[1]))
    if by_frequency:
        ones = ops.full(ids.type.with_dtype(out.math), 1)
        counts = prims.scatter(
            ops.full(ones.type.with_shape([rows]), 0), ids, ones, accumulate=True
        )
        grad = grad / ops.unsqueeze(prims.gather(counts, ids), 1)
    if padding_row >= 0:
        ids = ops.where(ops.equal(ids, padding_row), -1, ids)
    zeros = ops.full(out.type.with_dtype(out.math), 0)
    return cast(prims.scatter(zeros, ids, grad, accumulate=True), out.dtype)


@lowering(aten.index_select.default)
def index_select(out: Out, x: Value, dim: int, index: Value) -> Value:
    table = ops.move_axis(at_least_1d(x), dim, 0)
    # The CPU kernel has two paths, which raise different types.
    error = "IndexError" if dim % table.rank == 0 else "RuntimeError"
    rows = checked(at_least_1d(index), table.shape[0], "index_select", error)
    return ops.reshape(ops.move_axis(prims.gather(table, rows), 0, dim), out.shape)


def _flat_places(x: Value, dim: int, index: Value, op: str) -> Value:
    """For `gather` and `scatter`: where each index points in the flattened `x`."""
    x, index = at_least_1d(x), at_least_1d(index)
    places = ops.full(index.type.with_dtype(DType.i64), 0)
    for axis, size in enumerate(x.shape):
        if axis == dim % x.rank:
            coordinate = checked(index, size, op, "RuntimeError")
        else:
            coordinate = ops.iota(index.shape, axis)
        places = places * cast(size, DType.i64) + coordinate
    return places


@lowering(aten.gather.default)
def gather(out: Out, x: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    if index.type.is_empty:
        return ops.full(out.type, 0)
    places = _flat_places(x, dim, index, "gather")
    return ops.reshape(prims.gather(ops.flatten(x), places), out.shape)


def flat_updates(x: Value, dim: int, index: Value, source: Operand) -> tuple[Value, Value]:
    """For a scatter: the places in the flattened `x`, and what goes to each."""
    places = _flat_places(x, dim, index, "scatter")
    updates = cast(source, x.dtype)
    if updates.rank:
        updates = ops.slice_box(updates, [0] * places.rank, places.shape)
    return ops.flatten(places), ops.flatten(ops.broadcast_to(updates, places.shape))


def _scatter(x: Value, dim: int, index: Value, source: Operand, accumulate: bool) -> Value:
    if index.type.is_empty:
        return x
    places, updates = flat_updates(x, dim, index, source)
    return ops.reshape(put_rows(ops.flatten(x), places, updates, accumulate), x.shape)


@lowering(aten.scatter.src, dynamic_scalars="src")
def scatter(out: Out, x: Value, dim: int, index: Value, source: Operand) -> Value:
    return _scatter(x, dim, index, source, accumulate=False)


@lowering(aten.scatter_add.default)
def scatter_add(out: Out, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(x, dim, index, source, accumulate=True)


def put_rows(table: Value, rows: Value, updates: Value, accumulate: bool) -> Value:
    dtype, updates = table.dtype, conformed(updates, (*rows.shape, *table.shape[1:]))
    if accumulate:
        wide = DType.i32 if dtype is DType.i1 else math_dtype(dtype)
        table, updates = cast(table, wide), cast(updates, wide)
    return cast(prims.scatter(table, rows, updates, accumulate=accumulate), dtype)


def put_along(x: Value, axis: int, rows: Value, updates: Value, accumulate: bool) -> Value:
    """`put_rows` along any axis. The first axis of `updates` is that of `rows`."""
    outer, length = product(x.shape[:axis]), x.shape[axis]
    if outer == 1 or _SPARSE_WRITE * estimate(rows.size) > estimate(length):
        return ops.move_axis(
            put_rows(ops.move_axis(x, axis, 0), rows, updates, accumulate), 0, axis
        )
    # A write of a few rows, such as the KV-cache append, must not transpose the whole tensor.
    updates = conformed(updates, (rows.size, *x.shape[:axis], *x.shape[axis + 1 :]))
    starts = prims.iota(size=outer, dtype=DType.i64) * cast(length, DType.i64)
    rows = ops.flatten(ops.unsqueeze(rows, 1) + starts)
    table = ops.flatten(x, 0, axis + 1)
    updates = ops.reshape(updates, (rows.size, *table.shape[1:]))
    return ops.reshape(put_rows(table, rows, updates, accumulate), x.shape)


class _AdvancedIndex:
    """`x[indices]` as a choice of rows from a table whose rows are the axes not indexed."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if not given or any(each.dtype in (DType.i1, DType.u8) for each in given.values()):
            raise Unsupported("a mask as an index selects a number of elements known only later")
        axes = self.axes = list(given)
        self.are_adjacent = axes[-1] - axes[0] == len(axes) - 1
        self.order = (*axes, *ops.other_axes(x.rank, axes))
        self.moved = ops.transpose(x, self.order)
        self.table = ops.flatten(self.moved, 0, len(axes))
        self.rows = ops.scalar(0, DType.i64)
        for axis, index in given.items():
            size, index = cast(x.shape[axis], DType.i64), cast(index, DType.i64)
            from_front = ops.where(index < 0, index + size, index)
            self.rows = self.rows * size + checked(from_front, x.shape[axis], "index")
        # The indices' axes take the place of the indexed ones if those are adjacent, else lead.
        before = axes[0] if self.are_adjacent else 0
        count, rank = self.rows.rank, self.rows.rank + self.table.rank - 1
        self.result_order = (*range(count, count + before), *range(count))
        self.result_order += ops.other_axes(rank, self.result_order)


@lowering(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(out: Out, x: Value, indices: Sequence[Value | None]) -> Value:
    at = _AdvancedIndex(x, indices)
    return ops.transpose(prims.gather(at.table, at.rows), at.result_order)


@lowering(aten.index_put.default, aten._index_put_impl.default)
def index_put(
    out: Out,
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool,
    unsafe: bool = False,
) -> Value:
    *skipped, mask = indices
    is_alone = all(each is None for each in skipped)
    if is_alone and mask is not None and mask.dtype is DType.i1 and not (values.rank or accumulate):
        axes = range(len(skipped), len(skipped) + mask.rank)
        return ops.where(ops.broadcast(mask, x.shape, axes), cast(values, x.dtype), x)
    at = _AdvancedIndex(x, indices)
    gathered = TensorType(x.dtype, at.rows.shape + at.table.shape[1:])
    seen = [gathered.shape[axis] for axis in at.result_order]
    aligned = zip(values.shape, seen[len(seen) - values.rank :], strict=False)
    values = conformed(values, [1 if own == 1 else size for own, size in aligned])
    updates = ops.broadcast_to(cast(values, x.dtype), seen)
    updates = ops.transpose(updates, ops.inverse_order(at.result_order))
    rows, updates = ops.flatten(at.rows), ops.flatten(updates, 0, at.rows.rank)
    if at.are_adjacent:
        merged = ops.flatten(x, at.axes[0], at.axes[-1] + 1)
        return ops.reshape(put_along(merged, at.axes[0], rows, updates, accumulate), x.shape)
    table = put_rows(at.table, rows, updates, accumulate)
    return ops.transpose(ops.reshape(table, at.moved.shape), ops.inverse_order(at.order))
