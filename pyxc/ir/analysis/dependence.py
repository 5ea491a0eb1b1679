"""Which values depend only on parameters."""

import enum
from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.analysis.dataflow import Forward
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive


class Source(enum.IntEnum):
    """The most frequently changing thing that a value depends on."""

    CONSTANTS = enum.auto()
    PARAMETERS = enum.auto()
    INPUTS = enum.auto()


class Dependence(Forward[Source]):
    follows_steering = True

    def __init__(self, graph: Graph) -> None:
        fixed = (graph.inputs[position] for position in graph.parameters)
        super().__init__(dict.fromkeys(fixed, Source.PARAMETERS))

    def unknown(self, value: Value) -> Source:
        return Source.INPUTS

    def join(self, first: Source, second: Source) -> Source:
        return max(first, second)

    def transfer(self, node: Node, operands: Sequence[Source]) -> Sequence[Source]:
        source = max(operands, default=Source.CONSTANTS)
        # A foreign op may use RNG, and a symbol's value comes from an input.
        is_opaque = not isinstance(node.op, Primitive) or node.op is prims.barrier
        if source is not Source.INPUTS and (is_opaque or _has_symbols(node)):
            source = Source.INPUTS
        return [source] * len(node.results)


def _has_symbols(node: Node) -> bool:
    inner = node["body"].nodes if node.op in (prims.kernel, prims.strided) else []
    return any(each.symbolic_attributes for each in (node, *inner))
