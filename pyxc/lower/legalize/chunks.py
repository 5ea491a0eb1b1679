"""Cutting a long axis into chunks, so that it can be reduced in stages."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.graph import Node, Operand, Value


def never_zero(length: Dim) -> Dim:
    """A length such as `n - 1` may be 0, so it gets one more. Its chunks are then never empty."""
    return length if surely_less(0, length) else length + 1


def in_chunks(x: Value, axis: int, count: Dim, fill: Operand = 0) -> Value:
    """Turns an axis into two, of which the first has this length."""
    size = (never_zero(x.shape[axis]) + count - 1) // count
    padded = ops.pad_end(x, axis, count * size - x.shape[axis], fill)
    return ops.reshape(padded, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


def depth_of(product: Node) -> Dim:
    """The length of a `matmul`'s sums."""
    return product.operands[0].shape[-2 if product.attributes.get("transpose_x") else -1]


def sum_of_products(product: Node, count: Dim) -> Value:
    """A `matmul`, as the sum of this many with shorter sums."""
    x, y = product.operands
    x = ops.swap_axes(x) if product.attributes.get("transpose_x") else x
    y = ops.swap_axes(y) if product.attributes.get("transpose_y") else y
    factors = ((x, x.rank - 1), (y, y.rank - 2))
    chunked = (ops.move_axis(in_chunks(each, axis, count), axis, 0) for each, axis in factors)
    return ops.sum_(prims.matmul(*chunked), [0])
