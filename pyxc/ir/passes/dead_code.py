"""Dead-code elimination."""

from itertools import compress

from pyxc.ir import prims
from pyxc.ir.analysis import Liveness
from pyxc.ir.analysis.regions import WITH_REGIONS, channels
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.editing import substitute


def eliminate_dead_code(graph: Graph) -> Graph:
    """Drops what neither an output nor a check depends on, unused loop state included."""
    return _live_part(graph, Liveness(graph))


def _live_part(graph: Graph, live: Liveness) -> Graph:
    nodes = []
    replacements: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.op.has_effect or any(live[result] for result in node.results):
            if node.op in WITH_REGIONS:
                node, results = _without_dead_channels(node, live)
                replacements.update(zip(results, node.results, strict=True))
            nodes.append(node)
    return substitute(Graph(graph.inputs, nodes, graph.outputs, graph.parameters), replacements)


def _without_dead_channels(node: Node, live: Liveness) -> tuple[Node, list[Value]]:
    """The node with fewer operands and results, and the old results that it still computes."""
    groups = (channel.targets for channel in channels(node))
    kept = {target for group in groups if any(live[each] for each in group) for target in group}
    keeps_result = [result in kept for result in node.results]
    attributes = dict(node.attributes)
    for name, region in node.regions.items():
        keeps_input = [value in kept for value in region.inputs]
        outputs = region.outputs if name == "condition" else compress(region.outputs, keeps_result)
        inputs = compress(region.inputs, keeps_input)
        attributes[name] = _live_part(Graph(list(inputs), region.nodes, list(outputs)), live)
    keeps_operand = [True, *keeps_input] if node.op is prims.if_ else keeps_input
    operands = list(compress(node.operands, keeps_operand))
    results = list(compress(node.results, keeps_result))
    types = [result.type for result in results]
    return Node(node.op, operands, attributes, types, node.location), results
