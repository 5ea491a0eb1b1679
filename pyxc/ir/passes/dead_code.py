"""Dead-code elimination."""

from pyxc.ir.graph import Graph
from pyxc.ir.rewrite import rewrite


def eliminate_dead_code(graph: Graph) -> Graph:
    """Drops the nodes that neither an output nor a check depends on."""
    live = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if node.op.has_effect or not live.isdisjoint(node.results):
            live.update(node.operands)
            kept.append(node)
    has_regions = any(node.regions for node in kept)
    pruned = Graph(graph.inputs, kept[::-1], graph.outputs, graph.parameters)
    return rewrite(pruned, in_regions=eliminate_dead_code) if has_regions else pruned
