"""Split-K for matmuls with a long contracted axis."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import divides, surely_less
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.types import static
from pyxc.lower.fusion.matmuls import MAX_CONTRACTION_LENGTH

_CHUNKS = range(1024, 127, -1)


def split_long_contractions(graph: Graph) -> Graph:
    """Splits a matmul with a very long K, such as a filter's gradient, into a sum of matmuls."""
    return rewrite(graph, _sum_of_shorter_products)


@on(prims.matmul)
def _sum_of_shorter_products(node: Node) -> Replacement:
    x, y = node.operands
    k, size = x.shape[-2 if node.attributes.get("transpose_x") else -1], node.result.size
    if not (isinstance(k, int) and k > MAX_CONTRACTION_LENGTH and x.dtype.is_float):
        return None
    divisors = [each for each in _CHUNKS if k % each == 0]
    chunk = min(divisors, key=lambda each: _cuts_lines(x, each), default=None)
    # The partial sums must take less memory than the operands.
    if chunk is None or not surely_less(size * (k // chunk), x.size + y.size):
        return None
    x = ops.swap_axes(x) if node.attributes.get("transpose_x") else x
    y = ops.swap_axes(y) if node.attributes.get("transpose_y") else y
    chunks = _chunks(x, x.rank - 1, chunk), _chunks(y, y.rank - 2, chunk)
    return ops.sum_(prims.matmul(*chunks), [0])


def _chunks(x: Value, axis: int, length: int) -> Value:
    """Cuts an axis into chunks of this length, which a new first axis counts."""
    shape = (*x.shape[:axis], x.shape[axis] // length, length, *x.shape[axis + 1 :])
    return ops.move_axis(ops.reshape(x, shape), axis, 0)


def _cuts_lines(x: Value, chunk: int) -> bool:
    """Whether `x` is an image's patches, and no strides describe such chunks of its pixels."""
    while x.node and x.node.op in (prims.reshape, prims.transpose):
        x = x.node.operands[0]
    patches = x.made_by(prims.patches)
    for size in reversed(x.shape[: patches.operands[0].rank - 1]) if patches else ():
        if not divides(size, chunk):
            return not divides(chunk, size)
        chunk //= static(size)
    return False
