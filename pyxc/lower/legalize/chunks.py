"""Splitting a long axis into chunks, so that it can be reduced in stages."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.graph import Node, Operand, Value


def never_zero(length: Dim) -> Dim:
    """Adds 1 to a length that may be 0, such as `n - 1`, so that its chunks are never empty."""
    return length if surely_less(0, length) else length + 1


def in_chunks(x: Value, axis: int, count: Dim, fill: Operand = 0) -> Value:
    """Splits an axis into `count` chunks, padding its end with `fill`."""
    size = (never_zero(x.shape[axis]) + count - 1) // count
    padded = ops.pad_end(x, axis, count * size - x.shape[axis], fill)
    return ops.reshape(padded, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


def k_of(matmul: Node) -> Dim:
    """A `matmul`'s K: the length of its contracted axis."""
    return matmul.operands[0].shape[-2 if matmul.attributes.get("transpose_x") else -1]


def split_k(matmul: Node, count: Dim) -> Value:
    """Split-K: a `matmul` as the sum of `count` matmuls with a shorter K."""
    x, y = matmul.operands
    x = ops.swap_axes(x) if matmul.attributes.get("transpose_x") else x
    y = ops.swap_axes(y) if matmul.attributes.get("transpose_y") else y
    factors = ((x, x.rank - 1), (y, y.rank - 2))
    chunked = (ops.move_axis(in_chunks(each, axis, count), axis, 0) for each, axis in factors)
    return ops.sum_(prims.matmul(*chunked), [0])
