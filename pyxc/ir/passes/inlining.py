"""Inlining."""

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.passes.editing import splice
from pyxc.ir.rewrite import Replacement, on, rewrite


def inline_calls(graph: Graph) -> Graph:
    """Replaces each call by its body, so that other passes see across its borders."""
    return rewrite(graph, _inline_call)


@on(prims.call)
def _inline_call(node: Node) -> Replacement:
    return splice(node["body"], node.operands)
