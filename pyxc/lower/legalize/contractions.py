"""The form of a product whose sums are long."""

from pyxc.ir import prims
from pyxc.ir.dims import surely_less
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.fusion.matmuls import LONGEST_CONTRACTION
from pyxc.lower.legalize.chunks import depth_of, sum_of_products

_CHUNKS = range(1024, 127, -1)


def split_long_contractions(graph: Graph) -> Graph:
    """Turns a product with very long sums, such as a filter's gradient, into a sum of products."""
    return rewrite(graph, _sum_of_shorter_products)


@on(prims.matmul)
def _sum_of_shorter_products(node: Node) -> Replacement:
    x, y = node.operands
    depth, size = depth_of(node), node.result.size
    if not (isinstance(depth, int) and depth > LONGEST_CONTRACTION and x.dtype.is_float):
        return None
    chunk = next((each for each in _CHUNKS if depth % each == 0), None)
    # The partial sums must take less memory than the operands.
    if chunk is None or not surely_less(size * (depth // chunk), x.size + y.size):
        return None
    return sum_of_products(node, depth // chunk)
