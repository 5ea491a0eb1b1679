"""How values flow into and out of a node's regions. Analyses know nothing else about regions."""

from collections.abc import Sequence
from typing import NamedTuple

from pyxc.ir import prims
from pyxc.ir.graph import Node, Value

WITH_REGIONS = frozenset({prims.call, prims.if_, prims.while_, prims.reduce, prims.scan})


class Channel(NamedTuple):
    """A dataflow edge: the elements of any source may reach any target."""

    sources: Sequence[Value]
    targets: Sequence[Value]


def channels(node: Node) -> list[Channel]:
    """Every result and every region input of the node is the target of one channel."""
    operands, results = node.operands, node.results
    if node.op is prims.while_:
        condition, body = node["condition"], node["body"]
        return _side_by_side([operands, body.outputs], [condition.inputs, body.inputs, results])
    if node.op in (prims.reduce, prims.scan):
        body, count = node["body"], len(results)
        sources = [operands[:count], operands[count:], body.outputs]
        return _side_by_side(sources, [body.inputs[:count], body.inputs[count:], results])
    regions = node.regions.values()
    arguments = operands[1:] if node.op is prims.if_ else operands
    inward = _side_by_side([arguments], [region.inputs for region in regions])
    return inward + _side_by_side([region.outputs for region in regions], [results])


def steering(node: Node) -> list[Channel]:
    """The control dependence of a node's results on its branch or loop condition."""
    if node.op is prims.while_:
        return [Channel(node["condition"].outputs, node.results)]
    return [Channel(node.operands[:1], node.results)] if node.op is prims.if_ else []


def _side_by_side(sources: list[Sequence[Value]], targets: list[Sequence[Value]]) -> list[Channel]:
    return list(map(Channel, zip(*sources, strict=True), zip(*targets, strict=True)))
