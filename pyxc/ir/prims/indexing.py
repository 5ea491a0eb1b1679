"""Primitives whose positions are known only at run time. All are safe for any index."""

from collections.abc import Sequence

import numpy as np

from pyxc.ir.dims import surely_less
from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.primitive import primitive, require, require_kind, require_one_dtype
from pyxc.ir.types import Shape, TensorType


def _require_rows(table: TensorType, rows: TensorType) -> None:
    require(table.rank > 0, "the table needs an axis to index")
    require(rows.dtype in (DType.i32, DType.i64), "indices must be i32 or i64")


def _gather(table: Array, rows: Array) -> Array:
    if not len(table):
        return np.zeros(rows.shape + table.shape[1:], table.dtype)
    return np.take(table, rows, axis=0, mode="clip")


@primitive(_gather)
def gather(table: TensorType, rows: TensorType) -> TensorType:
    """`table[rows]`. An index out of range is clamped; a table with no rows gives zeros."""
    _require_rows(table, rows)
    return table.with_shape(rows.shape + table.shape[1:])


_COMBINATIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _scatter(
    table: Array, rows: Array, updates: Array, accumulate: bool, combine: str = "add"
) -> Array:
    result = table.copy()
    inside = (rows >= 0) & (rows < len(table))
    if accumulate:
        _COMBINATIONS[combine].at(result, rows[inside], updates[inside])
    else:
        result[rows[inside]] = updates[inside]
    return result


@primitive(_scatter)
def scatter(
    table: TensorType,
    rows: TensorType,
    updates: TensorType,
    *,
    accumulate: bool,
    combine: str = "add",
) -> TensorType:
    """The table with `updates` written to `rows`, or accumulated there by `combine`.

    That is `add`, `mul`, `max` or `min`. An index out of range is skipped.
    """
    require(combine in _COMBINATIONS, f"combine must be one of {', '.join(_COMBINATIONS)}")
    _require_rows(table, rows)
    require(rows.rank == 1, "indices must be a vector")
    expected = table.with_shape(rows.shape + table.shape[1:])
    require(updates == expected, f"updates must be {expected}")
    if accumulate:
        require_kind(table, Kind.ARITHMETIC if combine == "add" else Kind.NUMBER)
    return table


def _require_box(x: TensorType, starts: Sequence[TensorType], shape: Shape) -> None:
    require(len(starts) == len(shape) == x.rank, "needs one start and one size per axis")
    require(all(each == TensorType(DType.i64, ()) for each in starts), "starts must be i64[]")
    require(not any(map(surely_less, x.shape, shape)), f"{list(shape)} must fit in the operand")


def _box(x: Array, starts: Sequence[Array], shape: Sequence[int]) -> tuple[slice, ...]:
    box = []
    for start, count, size in zip(starts, shape, x.shape, strict=True):
        first = min(max(int(start), 0), size - count)
        box.append(slice(first, first + count))
    return tuple(box)


@primitive(lambda x, *starts, shape: x[_box(x, starts, shape)])
def read_box(x: TensorType, *starts: TensorType, shape: Shape) -> TensorType:
    """A dynamic slice: the block of `shape` at `starts`, which are clamped so that it fits."""
    _require_box(x, starts, shape)
    return x.with_shape(shape)


def _write_box(x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_box(x, starts, update.shape)] = update
    return result


@primitive(_write_box)
def write_box(x: TensorType, update: TensorType, *starts: TensorType) -> TensorType:
    """A dynamic slice update: writes `update` at `starts`, which are clamped so that it fits."""
    require_one_dtype(x, update)
    _require_box(x, starts, update.shape)
    return x


# Their result is their first operand with some elements changed, so they can work in place.
WRITES = frozenset({scatter, write_box})
