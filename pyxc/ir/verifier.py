"""Checks that a graph keeps the rules of the IR."""

from collections.abc import Iterable

from pyxc.errors import IRError
from pyxc.ir.dims import SymbolicDim, symbols_in
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive


def verify(graph: Graph) -> None:
    """Raises `IRError` at the first broken rule."""
    dims = [dim for type_ in graph.input_types for dim in type_.shape]
    known = {dim.name for dim in dims if isinstance(dim, SymbolicDim) and dim.name}
    _verify_symbols(dims, known, "an input")
    if not graph.parameters <= set(range(len(graph.inputs))):
        raise IRError(f"the parameters {sorted(graph.parameters)} are not all inputs")
    _verify_body(graph, known)


def _verify_body(graph: Graph, symbols: set[str]) -> None:
    defined: set[Value] = set()

    def define(values: Iterable[Value], where: str) -> None:
        for value in values:
            if value in defined:
                raise IRError(f"{where} defines a value for the second time")
            if any(isinstance(dim, int) and dim < 0 for dim in value.shape):
                raise IRError(f"{where} has a negative dimension: {value.type}")
            _verify_symbols(value.shape, symbols, where)
            defined.add(value)

    define(graph.inputs, "an input")
    for position, node in enumerate(graph.nodes):
        where = f"node {position} ({node.op.name})"
        if not defined.issuperset(node.operands):
            raise IRError(f"{where} uses a value that is not defined before it")
        _verify_node(node, symbols, where)
        define(node.results, where)
    if not defined.issuperset(graph.outputs):
        raise IRError("the graph returns a value that it does not define")


def _verify_node(node: Node, symbols: set[str], where: str) -> None:
    _verify_symbols(node.symbolic_attributes, symbols, where)
    for region in node.regions.values():
        _verify_body(region, symbols)
    if isinstance(node.op, Primitive):
        inferred = node.op.infer([operand.type for operand in node.operands], node.attributes)
        if inferred != node.result_types:
            raise IRError(f"{where} gives {list(inferred)}, not {list(node.result_types)}")


def _verify_symbols(dims: Iterable[object], known: set[str], where: str) -> None:
    for dim in dims:
        if isinstance(dim, SymbolicDim) and (unknown := symbols_in(dim) - known):
            raise IRError(f"{where} uses {min(unknown)}, which is no input's dimension")
