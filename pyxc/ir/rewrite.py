"""The machinery of passes: rebuild a graph, letting small rules replace its nodes."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from pyxc.errors import IRError
from pyxc.ir.builder import as_values, building
from pyxc.ir.graph import ForeignOp, Graph, Node, Op, Value
from pyxc.ir.locations import Location, blame

Pass = Callable[[Graph], Graph]
Replacement = Value | Sequence[Value] | None
Rule = Callable[[Node], Replacement]

_hits: ContextVar[Counter[str] | None] = ContextVar("hits", default=None)


def on(*ops: Op) -> Callable[[Rule], Rule]:
    """Limits a rule to the nodes that apply one of `ops`."""

    def limit(rule: Rule) -> Rule:
        @functools.wraps(rule)
        def limited(node: Node, *original: Node) -> Replacement:
            return rule(node, *original) if node.op in ops else None

        # `rewrite` reads this, and never offers the rule any other node.
        vars(limited)["ops"] = ops
        return limited

    return limit


def with_original(rule: Callable[[Node, Node], Replacement]) -> Rule:
    """The rule also gets the node as it was in the old graph, which is what an analysis knows."""
    vars(rule)["takes_original"] = True
    return cast(Rule, rule)


def unchanged(region: Graph) -> Graph:
    """The identity pass. Give it as `in_regions` to leave regions as they are."""
    return region


@contextmanager
def counting_hits() -> Iterator[Counter[str]]:
    """Counts, by the rule's name, the nodes that are replaced inside the block."""
    hits: Counter[str] = Counter()
    token = _hits.set(hits)
    try:
        yield hits
    finally:
        _hits.reset(token)


def rewrite(
    graph: Graph, *rules: Rule, repeat: bool = False, in_regions: Pass | None = None
) -> Graph:
    """A new graph in which the first rule that returns something replaces each node.

    A rule sees a node whose operands are already rewritten, and builds its replacement by applying
    primitives. With `repeat`, the nodes that it builds go through the rules too. Regions get the
    same treatment, unless `in_regions` is given.

    The new graph shares the inputs, and every node that no change reaches. A node that a rule
    builds gets the location of the one that it replaces.
    """
    transform = in_regions or (lambda region: rewrite(region, *rules, repeat=repeat))
    rebuilt = Graph(list(graph.inputs), parameters=graph.parameters)
    renamed: dict[Value, Value] = {}
    location: Location | None = None
    hits = _hits.get()

    @functools.cache
    def rules_for(op: Op | ForeignOp) -> list[tuple[Any, bool]]:
        chosen = (rule for rule in rules if op in getattr(rule, "ops", [op]))
        return [(rule, hasattr(rule, "takes_original")) for rule in chosen]

    def visit(node: Node, original: Node) -> Sequence[Value]:
        for rule, takes_original in rules_for(node.op):
            replacement = rule(node, original) if takes_original else rule(node)
            if replacement is not None:
                if hits is not None:
                    hits[_name_of(rule)] += 1
                return _checked(rule, node, as_values(replacement))
        rebuilt.nodes.append(node)
        return node.results

    def add(node: Node) -> Sequence[Value]:
        node.location = node.location or location
        if repeat:
            return visit(node, node)
        rebuilt.nodes.append(node)
        return node.results

    with building(rebuilt, add):
        try:
            for node in graph.nodes:
                location = node.location
                results = visit(_updated(node, renamed, transform), node)
                if results is not node.results:
                    renamed.update(zip(node.results, results, strict=True))
        except Exception as error:
            blame(error, location)
            raise
    rebuilt.outputs = [renamed.get(output, output) for output in graph.outputs]
    return rebuilt


def _updated(node: Node, renamed: dict[Value, Value], transform: Pass) -> Node:
    operands = tuple(map(renamed.get, node.operands, node.operands))
    attributes = node.attributes
    has_regions = attributes and Graph in map(type, attributes.values())
    if has_regions and not getattr(node.op, "is_sealed", False):
        regions = {name: transform(each) for name, each in node.regions.items()}
        attributes = attributes if regions == node.regions else {**attributes, **regions}
    if operands == node.operands and attributes is node.attributes:
        return node
    return Node(node.op, operands, attributes, node.result_types, node.location)


def _checked(rule: Rule, node: Node, values: list[Value]) -> list[Value]:
    types = tuple([value.type for value in values])
    if types != node.result_types:
        raise IRError(
            f"{_name_of(rule)} gave {list(types)} for {node.op.name}, "
            f"which returns {list(node.result_types)}"
        )
    return values


def _name_of(rule: Rule) -> str:
    while isinstance(rule, functools.partial):
        rule = rule.func
    return getattr(rule, "__name__", type(rule).__name__)
