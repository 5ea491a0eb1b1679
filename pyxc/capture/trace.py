"""The pending nodes that some roots depend on: their structural key, and their IR graph."""

import functools
import operator
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from pyxc.capture.nodes import Call, Node, intern
from pyxc.ir import graph as ir
from pyxc.ir import ops
from pyxc.ir.builder import building, emit
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.passes.editing import splice
from pyxc.ir.types import TensorType
from pyxc.lower.aten import lower_aten
from pyxc.runtime.buffers import Buffer

_by_serial = operator.attrgetter("serial")


class Outcome(NamedTuple):
    """What came of running a trace. `error` is that of a failed check, at `failed_at` if known."""

    buffers: dict[Node, Buffer]
    error: Exception | None = None
    failed_at: Node | None = None
    compile_failure: str | None = None


class Trace:
    """`nodes` are in recording order. `leaves`, the computed operands, are in order of first use.

    Two traces have equal keys when they differ at most in their leaves' data and their scalars.
    """

    __slots__ = ("key", "leaves", "nodes", "places", "scalars")

    def __init__(self, roots: Sequence[Node]) -> None:
        self.nodes = sorted(_pending_ancestors(roots), key=_by_serial)
        self.leaves: list[Node] = []
        self.scalars: list[Number] = []
        # A pending node's index, or a leaf's index with its bits inverted.
        self.places = places = {node: index for index, node in enumerate(self.nodes)}
        key: list[Hashable] = []
        for node in self.nodes:
            key.append(node.call)
            self.scalars += node.scalars
            for operand in node.operands:
                place = places.get(operand)
                if place is None:
                    place = self._add_leaf(operand)
                key.append(place)
        for root in roots:
            if root not in places:
                self._add_leaf(root)
        self.key = (*key, *[leaf.type for leaf in self.leaves])

    def _add_leaf(self, leaf: Node) -> int:
        self.places[leaf] = place = ~len(self.leaves)
        self.leaves.append(leaf)
        return place

    def scalar_dtypes(self) -> list[DType]:
        return [dtype for node in self.nodes if node.scalars for dtype in node.call.scalar_dtypes]

    def scalars_known_to_change(self, hyperparameters: Sequence[range]) -> set[int]:
        """Positions in `scalars` that are inputs even before they have been seen to differ."""
        serials = {serial for each in hyperparameters for serial in each}
        changes = [
            node.serial in serials or index in node.call.always_inputs
            for node in self.nodes
            for index in range(len(node.scalars))
        ]
        return {position for position, is_input in enumerate(changes) if is_input}

    def to_graph(
        self, outputs: Iterable[int], scalar_inputs: Sequence[int], parameters: Collection[int] = ()
    ) -> ir.Graph:
        """The graph from the leaves, and then the chosen scalars, to the values at `outputs`."""
        dtypes = self.scalar_dtypes()
        promoted = {
            position: ir.Value(TensorType(dtypes[position], ())) for position in scalar_inputs
        }
        values: dict[Node, Sequence[ir.Value]] = {
            leaf: [ir.Value(leaf.type)] for leaf in self.leaves
        }
        inputs = [values[leaf][0] for leaf in self.leaves] + list(promoted.values())
        graph = ir.Graph(inputs, parameters=frozenset(parameters))
        scalars = iter([promoted.get(position, each) for position, each in enumerate(self.scalars)])
        for node in self.nodes:
            if isinstance(node.call, int):
                values[node] = [values[node.operands[0]][node.call]]
                continue
            operands = [values[operand][0] for operand in node.operands]
            with building(graph):
                values[node] = _add_call(node.call, operands, [next(scalars) for _ in node.scalars])
        at_place = {place: node for node, place in self.places.items()}
        graph.outputs = [values[at_place[place]][0] for place in outputs]
        return graph


def _add_call(
    call: Call, operands: Sequence[ir.Value], scalars: Sequence[ir.Operand]
) -> Sequence[ir.Value]:
    if call.body is None:
        return emit(instantiate(call, operands, scalars))
    counters = [x if isinstance(x, ir.Value) else ops.scalar(x, DType.i64) for x in scalars]
    return splice(call.body, [*operands, *counters])


def instantiate(call: Call, operands: Sequence[ir.Value], scalars: Sequence[ir.Operand]) -> ir.Node:
    """The call's IR node. A scalar is either written into it, or a further operand."""
    operands = list(operands)

    def filled(attribute: Any) -> Any:
        if not (isinstance(attribute, ir.OperandRef) and attribute.is_scalar):
            return attribute
        scalar = scalars[attribute.position]
        if not isinstance(scalar, ir.Value):
            return scalar
        operands.append(scalar)
        return ir.OperandRef(len(operands) - 1, is_scalar=True)

    attributes = {name: filled(attribute) for name, attribute in call.attributes.items()}
    return ir.Node(call.op, operands, attributes, call.result_types)


def call_of(node: ir.Node) -> Call:
    """The opposite of `instantiate`, for a node whose scalars are its last operands."""
    assert isinstance(node.op, ir.ForeignOp)
    refs = {name: each for name, each in node.attributes.items() if isinstance(each, ir.OperandRef)}
    scalars = {name: each.position for name, each in refs.items() if each.is_scalar}
    first = len(node.operands) - len(scalars)
    renumbered = {name: ir.OperandRef(at - first, True) for name, at in scalars.items()}
    dtypes = tuple(each.dtype for each in node.operands[first:])
    return intern(Call(node.op, {**node.attributes, **renumbered}, node.result_types, dtypes))


# A new call is lowered on trial, and its replay may soon need the same graph.
@functools.lru_cache(maxsize=16)
def lowered_call(call: Call, operand_types: tuple[TensorType, ...]) -> ir.Graph:
    """The call alone, as primitives. Its inputs are the operands, and then all the scalars."""
    operands = [ir.Value(type_) for type_ in operand_types]
    scalars = [ir.Value(TensorType(dtype, ())) for dtype in call.scalar_dtypes]
    node = instantiate(call, operands, scalars)
    return lower_aten(ir.Graph(operands + scalars, [node], list(node.results)))


def _pending_ancestors(roots: Sequence[Node]) -> set[Node]:
    stack = [root for root in roots if root.buffer is None]
    found = set(stack)
    while stack:
        for operand in stack.pop().operands:
            if operand.buffer is None and operand not in found:
                found.add(operand)
                stack.append(operand)
    return found
