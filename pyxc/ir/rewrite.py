"""The machinery of passes: rebuild a graph, letting small rules replace its nodes."""

import functools
from collections.abc import Callable, Sequence

from pyxc.errors import IRError
from pyxc.ir.builder import as_values, building
from pyxc.ir.graph import Graph, Node, Op, Value

Pass = Callable[[Graph], Graph]
Replacement = Value | Sequence[Value] | None
Rule = Callable[[Node], Replacement]


def on(*ops: Op) -> Callable[[Rule], Rule]:
    """Limits a rule to the nodes that apply one of `ops`."""

    def limit(rule: Rule) -> Rule:
        @functools.wraps(rule)
        def limited(node: Node) -> Replacement:
            return rule(node) if node.op in ops else None

        return limited

    return limit


def rewrite(
    graph: Graph, *rules: Rule, repeat: bool = False, in_regions: Pass | None = None
) -> Graph:
    """A new graph in which the first rule that returns something replaces each node.

    A rule sees a node whose operands are already rewritten, and builds its replacement by applying
    primitives. With `repeat`, the nodes that it builds go through the rules too. Regions get the
    same treatment, unless `in_regions` is given.
    """
    transform = in_regions or (lambda region: rewrite(region, *rules, repeat=repeat))
    rebuilt = Graph([Value(value.type) for value in graph.inputs], parameters=graph.parameters)
    renamed = dict(zip(graph.inputs, rebuilt.inputs, strict=True))

    def visit(node: Node) -> Sequence[Value]:
        for rule in rules:
            replacement = rule(node)
            if replacement is not None:
                return _checked(rule, node, as_values(replacement))
        rebuilt.nodes.append(node)
        return node.results

    with building(rebuilt, visit if repeat else None):
        for node in graph.nodes:
            attributes = {
                name: transform(attribute) if isinstance(attribute, Graph) else attribute
                for name, attribute in node.attributes.items()
            }
            operands = [renamed[operand] for operand in node.operands]
            results = visit(Node(node.op, operands, attributes, node.result_types))
            renamed.update(zip(node.results, results, strict=True))
    rebuilt.outputs = [renamed[output] for output in graph.outputs]
    return rebuilt


def _checked(rule: Rule, node: Node, values: list[Value]) -> list[Value]:
    types = tuple(value.type for value in values)
    if types != node.result_types:
        raise IRError(
            f"{rule.__name__} gave {list(types)} for {node.op.name}, "
            f"which returns {list(node.result_types)}"
        )
    return values
