"""Constant propagation."""

from collections.abc import Mapping

from pyxc.ir import ops, prims
from pyxc.ir.analysis import Constant, Constants
from pyxc.ir.analysis.regions import WITH_REGIONS
from pyxc.ir.builder import trace
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.editing import splice
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite


def fold_constants(graph: Graph) -> Graph:
    """Computes now what depends on no input, if it is small or one number repeated."""
    known = Constants()

    @on(prims.check)
    def drop_passed_check(node: Node) -> Replacement:
        holds = known[node.operands[0]]
        return () if holds and holds.array else None

    @on(*WITH_REGIONS)
    def fold_regions(node: Node) -> Replacement:
        facts = known.inside(node)
        if node.op is prims.if_ and (flag := facts[node.operands[0]]):
            branch = node["then" if flag.array else "otherwise"]
            return splice(_specialized(branch, facts), node.operands[1:])
        assert isinstance(node.op, Primitive)
        regions = {name: _specialized(region, facts) for name, region in node.regions.items()}
        results = node.op.apply(*node.operands, **{**node.attributes, **regions})
        return list(map(_literal_or, results, map(facts.get, node.results)))

    def fold(node: Node) -> Replacement:
        facts = [known[result] for result in node.results]
        if not facts or None in facts or _is_literal(node, facts[0]):
            return None
        return list(map(_literal_or, node.results, facts))

    # Regions are folded later, once the facts about their operands are known.
    return rewrite(graph, drop_passed_check, fold_regions, fold, in_regions=lambda region: region)


def _is_literal(node: Node, constant: Constant | None) -> bool:
    """Whether the node is already the shortest way to write its result."""
    if node.op is prims.broadcast:
        is_splat = constant is not None and constant.is_splat
        return not is_splat or (not node["axes"] and bool(node.operands[0].made_by(prims.constant)))
    if node.op in (prims.constant, prims.iota):
        return not node.result.rank or constant is None or not constant.is_splat
    return False


def _literal_or(value: Value, constant: Constant | None) -> Value:
    """The constant, in the value's type; or the value, if there is no constant."""
    if constant is None:
        return value
    if constant.is_splat:
        return ops.full(value.type, constant.array)
    return prims.constant(value=constant.array)


def _specialized(region: Graph, facts: Mapping[Value, Constant | None]) -> Graph:
    """The region, with the inputs that are known written in as constants, and folded."""

    def body(*inputs: Value) -> list[Value]:
        return splice(region, list(map(_literal_or, inputs, map(facts.get, region.inputs))))

    return fold_constants(trace(body, *region.input_types))
