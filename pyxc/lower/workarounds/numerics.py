"""Rewrites around the places where IREE computes a wrong number."""

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite


def isolate_interior_pads(graph: Graph) -> Graph:
    """IREE merges a pad into the next one, and forgets the gaps between its elements."""
    return rewrite(graph, _hide_gaps)


@on(prims.pad)
def _hide_gaps(node: Node) -> Replacement:
    if not any(node["between"]):
        return None
    return prims.barrier(prims.pad(*node.operands, **node.attributes))
