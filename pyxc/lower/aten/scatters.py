"""Ops that write or combine values at positions from a tensor."""

from pyxc.ir import ops
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import at_least_1d
from pyxc.lower.aten.indexing import checked, put_rows
from pyxc.lower.aten.promotion import Operand, Scalar, cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _rows_of(x: Value, dim: int) -> Value:
    return ops.move_axis(at_least_1d(x), dim, 0)


def _from_rows(out: Out, table: Value, dim: int) -> Value:
    return cast(ops.reshape(ops.move_axis(table, 0, dim), out.shape), out.dtype)


@lowering(aten.index_add.default)
def index_add(out: Out, x: Value, dim: int, index: Value, source: Value, alpha: Scalar) -> Value:
    table = _rows_of(widen(x), dim)
    # The CPU kernel hands these calls to `scatter_add`, which raises another type.
    as_scatter = x.rank > 1 and dim % x.rank in (0, x.rank - 1) and index.dtype is DType.i64
    error = "RuntimeError" if as_scatter and alpha == 1 else "IndexError"
    rows = checked(ops.flatten(index), table.shape[0], "index_add", error)
    scale = widen(cast(alpha, x.dtype))
    updates = source & scale if x.dtype is DType.i1 else widen(source) * scale
    return _from_rows(out, put_rows(table, rows, _rows_of(updates, dim), accumulate=True), dim)


@lowering(aten.index_copy.default)
def index_copy(out: Out, x: Value, dim: int, index: Value, source: Value) -> Value:
    table = _rows_of(x, dim)
    rows = checked(ops.flatten(index), table.shape[0], "index_copy")
    return _from_rows(out, put_rows(table, rows, _rows_of(source, dim), accumulate=False), dim)


def _from_either_end(index: Value, size: Dim, op: str) -> Value:
    index = cast(index, DType.i64)
    return checked(ops.where(index < 0, index + cast(size, DType.i64), index), size, op)


@lowering(aten.index_fill.int_Tensor, inputs="value")
def index_fill(out: Out, x: Value, dim: int, index: Value, value: Operand) -> Value:
    if x.type.is_empty:
        return x
    table = _rows_of(x, dim)
    rows = _from_either_end(ops.flatten(index), table.shape[0], "index_fill")
    updates = ops.broadcast_to(cast(value, x.dtype), (rows.size, *table.shape[1:]))
    return _from_rows(out, put_rows(table, rows, updates, accumulate=False), dim)
