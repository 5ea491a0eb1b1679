"""Split-K for matmuls with a long contracted axis."""

from pyxc.ir import prims
from pyxc.ir.dims import surely_less
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.fusion.matmuls import MAX_CONTRACTION_LENGTH
from pyxc.lower.legalize.chunks import k_of, split_k

_CHUNKS = range(1024, 127, -1)


def split_long_contractions(graph: Graph) -> Graph:
    """Splits a matmul with a very long K, such as a filter's gradient, into a sum of matmuls."""
    return rewrite(graph, _sum_of_shorter_products)


@on(prims.matmul)
def _sum_of_shorter_products(node: Node) -> Replacement:
    x, y = node.operands
    k, size = k_of(node), node.result.size
    if not (isinstance(k, int) and k > MAX_CONTRACTION_LENGTH and x.dtype.is_float):
        return None
    chunk = next((each for each in _CHUNKS if k % each == 0), None)
    # The partial sums must take less memory than the operands.
    if chunk is None or not surely_less(size * (k // chunk), x.size + y.size):
        return None
    return split_k(node, k // chunk)
