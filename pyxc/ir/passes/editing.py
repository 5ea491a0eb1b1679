"""Edits for the passes that decide on a whole graph at once, rather than node by node."""

from collections.abc import Mapping, Sequence

from pyxc.ir.builder import emit, trace
from pyxc.ir.graph import Graph, Node, Value


def splice(region: Graph, operands: Sequence[Value]) -> list[Value]:
    """Adds a copy of the region's nodes to the graph under construction; returns its outputs."""
    copies = dict(zip(region.inputs, operands, strict=True))
    for node in region.nodes:
        attributes = {**node.attributes, **{name: copy_of(g) for name, g in node.regions.items()}}
        read = [copies[operand] for operand in node.operands]
        copy = Node(node.op, read, attributes, node.result_types, node.location)
        copies.update(zip(node.results, emit(copy), strict=True))
    return [copies[output] for output in region.outputs]


def copy_of(region: Graph) -> Graph:
    """A region with values of its own. Analyses merge the facts of one that two nodes share."""
    return trace(lambda *inputs: splice(region, inputs), *region.input_types)


def substitute(graph: Graph, replacements: Mapping[Value, Value]) -> Graph:
    """The graph with each use of a key turned into a use of its value."""
    if not replacements:
        return graph
    copies: dict[Value, Value] = {}

    def current(value: Value) -> Value:
        value = replacements.get(value, value)
        return copies.get(value, value)

    nodes = []
    for node in graph.nodes:
        operands = tuple(map(current, node.operands))
        if operands == node.operands:
            nodes.append(node)
        else:
            nodes.append(Node(node.op, operands, node.attributes, node.result_types, node.location))
            copies.update(zip(node.results, nodes[-1].results, strict=True))
    return Graph(graph.inputs, nodes, list(map(current, graph.outputs)), graph.parameters)
