"""Building graphs. Applying a primitive adds a node to the innermost `building` block."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

from pyxc.errors import IRError
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.types import TensorType
from pyxc.support.interrupts import contextmanager

Sink = Callable[[Node], Sequence[Value]]

_sink: ContextVar[Sink | None] = ContextVar("sink", default=None)


def emit(node: Node) -> Sequence[Value]:
    """Adds the node to the graph under construction, and returns what stands for its results."""
    sink = _sink.get()
    if sink is None:
        raise IRError(f"{node.op.name} was applied while no graph is being built")
    return sink(node)


@contextmanager
def building(graph: Graph, sink: Sink | None = None) -> Iterator[None]:
    """Sends new nodes to the end of `graph`, or to a `sink` that decides what to do with them."""

    def append(node: Node) -> Sequence[Value]:
        graph.nodes.append(node)
        return node.results

    outer = _sink.get()
    try:
        _sink.set(sink or append)
        yield
    finally:
        _sink.set(outer)


def trace(function: Callable[..., Value | Sequence[Value]], *input_types: TensorType) -> Graph:
    """The graph of a Python function over values."""
    graph = Graph([Value(type_) for type_ in input_types])
    with building(graph):
        graph.outputs = as_values(function(*graph.inputs))
    return graph


def as_values(results: Value | Sequence[Value]) -> list[Value]:
    return [results] if isinstance(results, Value) else list(results)
