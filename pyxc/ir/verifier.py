"""Checks that a graph keeps the rules of the IR."""

from collections.abc import Iterable

from pyxc.errors import IRError
from pyxc.ir.accesses import check_access
from pyxc.ir.dims import SymbolicDim, symbols_in
from pyxc.ir.graph import Graph, Node, OperandRef, Value, attribute_leaves
from pyxc.ir.locations import blame
from pyxc.ir.primitive import Primitive
from pyxc.ir.types import UNKNOWN, TensorType


def verify(graph: Graph) -> None:
    """Raises `IRError` at the first broken rule."""
    dims = [dim for type_ in graph.input_types for dim in type_.shape]
    _Verifier({dim.name for dim in dims if isinstance(dim, SymbolicDim) and dim.name}).body(graph)


class _Verifier:
    def __init__(self, symbols: set[str]) -> None:
        self._symbols = symbols
        self._sound_types: set[TensorType] = set()

    def body(self, graph: Graph) -> None:
        if not graph.parameters <= set(range(len(graph.inputs))):
            raise IRError(f"the parameters {sorted(graph.parameters)} are not all inputs")
        defined: set[Value] = set()
        self._define(graph.inputs, defined, "an input")
        for position, node in enumerate(graph.nodes):
            where = node.op.name if node.location else f"node {position} ({node.op.name})"
            try:
                if not defined.issuperset(node.operands):
                    raise IRError(f"{where} uses a value that is not defined before it")
                self._node(node, where)
                self._define(node.results, defined, where)
            except IRError as error:
                blame(error, node.location)
                raise
        if not defined.issuperset(graph.outputs):
            raise IRError("the graph returns a value that it does not define")

    def _node(self, node: Node, where: str) -> None:
        for leaf in attribute_leaves(node.attributes) if node.attributes else ():
            if isinstance(leaf, SymbolicDim):
                self._dimension(leaf, where)
            elif isinstance(leaf, Graph):
                self.body(leaf)
            elif isinstance(leaf, OperandRef):
                _verify_reference(leaf, node, where)
        if isinstance(node.op, Primitive):
            operand_types = [operand.type for operand in node.operands]
            node.op.check(operand_types, node.attributes, node.result_types, where)
        check_access(node, where)

    def _define(self, values: Iterable[Value], defined: set[Value], where: str) -> None:
        for value in values:
            if value in defined:
                raise IRError(f"{where} defines a value for the second time")
            defined.add(value)
            if value.type not in self._sound_types:
                self._type(value.type, where)

    def _type(self, type_: TensorType, where: str) -> None:
        if type_ is UNKNOWN:
            raise IRError(f"{where} has no type yet; run infer_types first")
        for dim in type_.shape:
            if isinstance(dim, SymbolicDim):
                self._dimension(dim, where)
            elif dim < 0:
                raise IRError(f"{where} has a negative dimension: {type_}")
            elif dim >= 2**63:
                raise IRError(f"{where} has a dimension that does not fit in i64")
        self._sound_types.add(type_)

    def _dimension(self, dim: SymbolicDim, where: str) -> None:
        if unknown := symbols_in(dim) - self._symbols:
            raise IRError(f"{where} uses {min(unknown)}, which is no input's dimension")


def _verify_reference(reference: OperandRef, node: Node, where: str) -> None:
    if not 0 <= reference.position < len(node.operands):
        raise IRError(f"{where} refers to operand {reference.position}, which it does not have")
    operand = node.operands[reference.position]
    if reference.is_scalar and operand.rank:
        raise IRError(f"{where} takes {operand.type} as a scalar, which must have no axes")
