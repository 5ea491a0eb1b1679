"""The form of a product whose sums are long."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import surely_less
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.fusion.products import LONGEST_CONTRACTION

_CHUNKS = range(1024, 127, -1)


def split_long_contractions(graph: Graph) -> Graph:
    """Turns a product with very long sums, such as a filter's gradient, into a sum of products."""
    return rewrite(graph, _sum_of_shorter_products)


@on(prims.matmul)
def _sum_of_shorter_products(node: Node) -> Replacement:
    x, y = node.operands
    x = ops.swap_axes(x) if node.attributes.get("transpose_x") else x
    y = ops.swap_axes(y) if node.attributes.get("transpose_y") else y
    depth, size = x.shape[-1], node.result.size
    if not (isinstance(depth, int) and depth > LONGEST_CONTRACTION and x.dtype.is_float):
        return None
    chunk = next((each for each in _CHUNKS if depth % each == 0), None)
    # The partial sums must take less memory than the operands.
    if chunk is None or not surely_less(size * (depth // chunk), x.size + y.size):
        return None

    def in_chunks(factor: Value, axis: int) -> Value:
        shape = list(factor.shape)
        shape[axis : axis + 1] = [depth // chunk, chunk]
        return ops.move_axis(ops.reshape(factor, shape), axis, 0)

    return ops.sum_(prims.matmul(in_chunks(x, x.rank - 1), in_chunks(y, y.rank - 2)), [0])
