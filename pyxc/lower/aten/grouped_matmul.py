"""The grouped GEMM of a mixture of experts, whose group sizes are known only at run time.

Each group is padded to whole tiles, each about as long as the mean group. So one batched matmul of
a fixed shape does at most twice the needed work.
"""

from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType, static
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.searching import upper_bound


class _Tiles(NamedTuple):
    """Each tile's group, and its rows. Padding is row -1, which a scatter skips."""

    groups: Value
    rows: Value

    def of(self, matrix: Value) -> Value:
        taken = prims.gather(matrix, self.rows)
        return ops.where(ops.unsqueeze(self.rows >= 0, 2), taken, 0)


def _tiles(offsets: Value, row_count: int) -> _Tiles:
    count = static(offsets.size)
    length = -(-row_count // count)
    ends = cast(offsets, DType.i64)
    starts = ops.pad(ends, 0, [1], [-1])
    check_all(starts <= ends, "RuntimeError", "grouped_mm: the offsets must not decrease from 0")
    starts, ends = ops.minimum(starts, row_count), ops.minimum(ends, row_count)
    needed = prims.div(ends - starts + (length - 1), ops.full(ends.type, length))
    tile_ends = prims.cumsum(needed, axis=0)

    tiles = ops.iota([(row_count + count * (length - 1)) // length], 0)
    groups = ops.minimum(upper_bound(tile_ends, tiles), count - 1)
    first_rows = prims.gather(starts - (tile_ends - needed) * length, groups) + tiles * length
    rows = ops.unsqueeze(first_rows, 1) + ops.iota([length], 0)
    is_inside = rows < ops.unsqueeze(prims.gather(ends, groups), 1)
    return _Tiles(groups, ops.where(is_inside, rows, -1))


def _rows_by_own_matrix(x: Value, matrices: Value, offsets: Value) -> Value:
    tiles = _tiles(offsets, static(x.shape[0]))
    products = prims.matmul(widen(tiles.of(x)), widen(prims.gather(matrices, tiles.groups)))
    zeros = ops.full(TensorType(products.dtype, (x.shape[0], matrices.shape[2])), 0)
    return prims.scatter(
        zeros, ops.flatten(tiles.rows), ops.flatten(products, 0, 2), accumulate=False
    )


def _sums_within_groups(out: Out, x: Value, y: Value, offsets: Value) -> Value:
    tiles = _tiles(offsets, static(y.shape[0]))
    products = prims.matmul(widen(ops.swap_axes(tiles.of(ops.swap_axes(x)))), widen(tiles.of(y)))
    zeros = ops.full(out.type.with_dtype(products.dtype), 0)
    return prims.scatter(zeros, tiles.groups, products, accumulate=True)


@lowering(aten._grouped_mm.default)
def grouped_mm(out: Out, x: Value, y: Value, offsets: Value | None, *in_out: object) -> Value:
    """Elements outside every group are zero. The CPU leaves them uninitialized."""
    if any(each.is_empty for each in (out.type, x.type, y.type)):
        return ops.full(out.type, 0)
    if offsets is None:
        result = prims.matmul(widen(x), widen(y))
    elif y.rank == 3:
        result = _rows_by_own_matrix(x, y, offsets)
    elif x.rank == 3:
        result = ops.swap_axes(_rows_by_own_matrix(ops.swap_axes(y), ops.swap_axes(x), offsets))
    else:
        result = _sums_within_groups(out, x, y, offsets)
    return cast(result, out.dtype)
