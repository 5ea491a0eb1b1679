"""Gives IREE's strided copy a source that it reads to the end."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite


def trim_patch_sources(graph: Graph) -> Graph:
    """Cuts off what no window reaches. IREE fails on that where a window or a count is 1."""
    return rewrite(graph, _patches_of_trimmed_source)


@on(prims.patches)
def _patches_of_trimmed_source(node: Node) -> Replacement:
    (x,) = node.operands
    steps = zip(
        node.result.shape[1:], node["window"], node["stride"], node["dilation"], strict=False
    )
    reach = [(count - 1) * by + (size - 1) * gap + 1 for count, size, by, gap in steps]
    trimmed = ops.slice_box(x, [0] * x.rank, (x.shape[0], *reach, x.shape[-1]))
    return prims.patches(trimmed, **node.attributes)
