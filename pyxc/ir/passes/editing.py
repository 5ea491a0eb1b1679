"""Edits for the passes that decide on a whole graph at once, rather than node by node."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from pyxc.ir import dims
from pyxc.ir.builder import emit, trace
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.types import TensorType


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
    """Clones a region with fresh values. Analyses merge the facts of one that two nodes share."""
    return trace(lambda *inputs: splice(region, inputs), *region.input_types)


def with_sizes(graph: Graph, sizes: Mapping[str, dims.Dim]) -> Graph:
    """A copy of the graph, with a dimension in place of each symbol."""

    @functools.cache
    def typed(type_: TensorType) -> TensorType:
        return type_.with_shape(map(sized, type_.shape))

    def sized(attribute: Any) -> Any:
        if isinstance(attribute, dims.SymbolicDim):
            return dims.substitute(attribute, sizes)
        if isinstance(attribute, Graph):
            return with_sizes(attribute, sizes)
        return tuple(map(sized, attribute)) if type(attribute) is tuple else attribute

    copies = {each: Value(typed(each.type)) for each in graph.inputs}
    copy = Graph(list(copies.values()), parameters=graph.parameters)
    for node in graph.nodes:
        attributes = {name: sized(each) for name, each in node.attributes.items()}
        operands, types = [copies[x] for x in node.operands], list(map(typed, node.result_types))
        copy.nodes.append(Node(node.op, operands, attributes, types, node.location))
        copies.update(zip(node.results, copy.nodes[-1].results, strict=True))
    copy.outputs = [copies[each] for each in graph.outputs]
    return copy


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


def ancestors_of(nodes: Sequence[Node]) -> set[Node]:
    """These nodes, and all that they depend on."""
    found, stack = set(nodes), list(nodes)
    while stack:
        for operand in stack.pop().operands:
            if operand.node and operand.node not in found:
                found.add(operand.node)
                stack.append(operand.node)
    return found
