"""Hoisting of the work that need not be repeated at every call."""

from pyxc.ir import prims
from pyxc.ir.analysis import Dependence, Source
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.dead_code import eliminate_dead_code
from pyxc.ir.passes.editing import copy_of, substitute


def hoist_parameter_work(graph: Graph) -> Graph:
    """Gathers the work that depends only on parameters in one call, at the top of the graph."""
    if not graph.parameters:
        return graph
    sources = Dependence(graph)
    parameters = [graph.inputs[position] for position in sorted(graph.parameters)]
    fixed = _independent_of_inputs(graph, set(parameters), sources)
    hoisted = _worth_keeping(fixed, sources)
    if all(node.op is prims.call and node is graph.nodes[0] for node in hoisted):
        return graph
    values = [result for node in fixed if node in hoisted for result in node.results]
    # Constants and broadcasts go to both sides; each side then drops what it does not use.
    body = copy_of(Graph(parameters, fixed, values))
    call = Node(prims.call, parameters, {"body": body}, body.output_types)
    nodes = [call, *(node for node in graph.nodes if node not in hoisted)]
    split = Graph(graph.inputs, nodes, graph.outputs, graph.parameters)
    return eliminate_dead_code(substitute(split, dict(zip(values, call.results, strict=True))))


def _independent_of_inputs(graph: Graph, ready: set[Value], sources: Dependence) -> list[Node]:
    """A node with regions moves whole or not at all, so some of its results may not be `ready`."""
    fixed = []
    for node in graph.nodes:
        if ready.issuperset(node.operands) and _source(node, sources) is not Source.INPUTS:
            ready.update(node.results)
            fixed.append(node)
    return fixed


def _source(node: Node, sources: Dependence) -> Source:
    """A check has no result, and runs at every call."""
    return max((sources[result] for result in node.results), default=Source.INPUTS)


def _worth_keeping(fixed: list[Node], sources: Dependence) -> set[Node]:
    """Leaves out broadcasts and values derived from them: materializing those wastes memory."""
    cheap: set[Value] = set()
    worthy = set()
    for node in fixed:
        is_light = node.op.is_layout or node.op.is_elementwise
        only_repeats = node.op is prims.broadcast or (is_light and cheap.issuperset(node.operands))
        if only_repeats or _source(node, sources) is Source.CONSTANTS:
            cheap.update(node.results)
        else:
            worthy.add(node)
    return worthy
