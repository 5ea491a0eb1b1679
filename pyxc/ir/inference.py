"""Shape and dtype inference, for hand-written IR that leaves result types out."""

from pyxc.errors import IRError
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.locations import blame
from pyxc.ir.primitive import Primitive
from pyxc.ir.types import UNKNOWN, TensorType


def lacks_types(graph: Graph) -> bool:
    return any(result.type is UNKNOWN for node in graph.walk() for result in node.results)


def infer_types(graph: Graph) -> Graph:
    """Fills in the result types that are left out, from each primitive's type rule."""
    typed = Graph(list(graph.inputs), parameters=graph.parameters)
    renamed: dict[Value, Value] = {}
    for node in graph.nodes:
        operands = [renamed.get(operand, operand) for operand in node.operands]
        regions = {name: infer_types(region) for name, region in node.regions.items()}
        known = Node(node.op, operands, {**node.attributes, **regions}, (), node.location)
        try:
            types = _result_types(known, node.result_types)
        except IRError as error:
            blame(error, node.location)
            raise
        typed.nodes.append(Node(node.op, operands, known.attributes, types, node.location))
        renamed.update(zip(node.results, typed.nodes[-1].results, strict=True))
    typed.outputs = [renamed.get(output, output) for output in graph.outputs]
    return typed


def _result_types(node: Node, written: tuple[TensorType, ...]) -> tuple[TensorType, ...]:
    if not isinstance(node.op, Primitive):
        return written
    # Written types are checked too, so that a wrong one is not blamed on the ops that use it.
    return node.op.check([operand.type for operand in node.operands], node.attributes, written)
