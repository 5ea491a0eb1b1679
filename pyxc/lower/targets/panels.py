"""The form of a matrix product."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.types import static

# Two AVX2 vectors, so that each element of the left operand that is loaded is used twice.
PANEL_WIDTH = 16
# For fewer multiplications than this, the copy into panels costs more than it saves.
_LEAST_WORK = 1 << 16


def multiply_by_panels(graph: Graph) -> Graph:
    """Lays a product's right operand out in narrow panels, which the inner loop reads in order."""
    return rewrite(graph, _as_panel_matmul)


@on(prims.matmul)
def _as_panel_matmul(node: Node) -> Replacement:
    (x, y), result = node.operands, node.result.type
    if result.dtype is not DType.f32 or not (x.type.is_static and y.type.is_static):
        return None
    y = ops.swap_axes(y) if node.attributes.get("transpose_y") else y
    *batch, depth, columns = map(static, y.shape)
    if static(result.size) * depth < _LEAST_WORK or columns < 2 * PANEL_WIDTH:
        return None
    y = ops.pad_end(y, -1, -columns % PANEL_WIDTH)
    # IREE drops axes of size 1 from loops, and the tile sizes would no longer match them.
    batch = [size for size in batch if size > 1]
    x = ops.reshape(x, (*batch, *x.shape[-2:]))
    split = ops.reshape(y, (*batch, depth, y.shape[-1] // PANEL_WIDTH, PANEL_WIDTH))
    flags = {"transpose_x": True} if node.attributes.get("transpose_x") else {}
    product = prims.panel_matmul(x, ops.swap_axes(split, -3, -2), **flags)
    return ops.reshape(ops.narrow(ops.flatten(product, -2), -1, 0, columns), result.shape)
