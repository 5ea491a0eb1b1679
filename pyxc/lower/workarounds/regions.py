"""Workarounds for loops and branches. They are the only ones that pyxc's own kernels need."""

from pyxc.ir import prims
from pyxc.ir.builder import trace
from pyxc.ir.graph import Graph, Node
from pyxc.ir.passes.editing import splice
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite


def isolate_region_results(graph: Graph) -> Graph:
    """IREE takes a symbolic offset that leaves a loop or a branch to be 0.

    Its range analysis gives up on the offset, and then trusts the other paths. A barrier's result
    is a buffer of its own, whose offset really is 0.
    """
    if any(node.op in (prims.while_, prims.if_) for node in graph.nodes):
        graph = rewrite(graph, _hide_sources)
    return rewrite(graph, _hide_region_results)


@on(prims.kernel)
def _hide_sources(node: Node) -> Replacement:
    """IREE fails to schedule a dispatch that reads no tensor, if a loop lies between its users."""
    if node.operands or all(each.type.is_static for each in node.results):
        return None
    return list(map(prims.barrier, prims.kernel.apply(**node.attributes)))


@on(prims.while_, prims.if_)
def _hide_region_results(node: Node) -> Replacement:
    regions = node.regions.values()
    values = [*node.operands, *(x for each in regions for n in each.walk() for x in n.results)]
    if all(each.type.is_static for each in values):
        return None

    def hidden(region: Graph) -> Graph:
        return trace(lambda *x: list(map(prims.barrier, splice(region, x))), *region.input_types)

    assert isinstance(node.op, Primitive)
    changed = {name: hidden(each) for name, each in node.regions.items() if name != "condition"}
    return node.op.apply(*node.operands, **{**node.attributes, **changed})


def keep_out_of_loading(graph: Graph) -> Graph:
    """IREE cannot compile a loop or a branch that runs at load, as one on weights alone would."""
    return rewrite(graph, _hide_first_operand) if graph.parameters else graph


@on(prims.while_, prims.if_)
def _hide_first_operand(node: Node) -> Replacement:
    first, *others = node.operands
    assert isinstance(node.op, Primitive)
    return node.op.apply(prims.barrier(first), *others, **node.attributes)
