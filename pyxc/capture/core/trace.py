"""The pending nodes that some roots depend on: their structure, their sizes and their scalars."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from pyxc.capture.core import structures
from pyxc.capture.core.nodes import Call, Node, intern
from pyxc.ir import graph as ir
from pyxc.ir.dtypes import Number
from pyxc.ir.passes.editing import with_sizes
from pyxc.ir.types import TensorType
from pyxc.lower import extensions
from pyxc.lower.aten import lower_aten
from pyxc.runtime.buffers import Buffer

_by_serial = operator.attrgetter("serial")


class Outcome(NamedTuple):
    """The result of running a trace. `error` comes from a failed check, `failed_at` if known."""

    buffers: dict[Node, Buffer]
    error: Exception | None = None
    failed_at: Node | None = None
    compile_failure: str | None = None
    # A replacement for a run that could not finish. The collecting thread must call it.
    instead: Callable[[], "Outcome"] | None = None


class Trace:
    """`nodes` are in recording order. `leaves`, the computed operands, are in order of first use.

    Two traces have equal keys when they differ at most in their leaves' data, their scalars and
    their `sizes`, which has an entry for each call and then for each leaf.
    """

    __slots__ = ("checks", "key", "leaves", "nodes", "overwrites", "places", "scalars", "sizes")

    def __init__(self, roots: Sequence[Node], checks: Collection[Node] = ()) -> None:
        self.nodes = nodes = sorted(_pending_ancestors([*roots, *checks]), key=_by_serial)
        self.checks = checks
        self.leaves: list[Node] = []
        # Donation candidates: each large leaf, and the node that replaces it in its storage.
        self.overwrites: dict[Node, Node] = {}
        # A pending node's index, or a leaf's index with its bits inverted.
        self.places = places = dict(zip(nodes, itertools.count()))
        key: list[Hashable] = []
        scalars: list[Number] = []
        sizes: list[tuple[Any, ...]] = []
        for node in nodes:
            call = node.call
            if type(call) is int:
                key.append(call)
            else:
                key.append(call.structure)
                sizes.append(call.sizes)
                scalars += node.scalars
            for operand in node.operands:
                key.append(places[operand] if operand in places else self._add_leaf(operand))
        for root in roots:
            if root not in places:
                self._add_leaf(root)
        types = [leaf.type for leaf in self.leaves]
        self.key = (*key, *map(structures.of_input, types))
        self.scalars, self.sizes = scalars, sizes + [each.shape for each in types]

    def _add_leaf(self, leaf: Node) -> int:
        self.places[leaf] = place = ~len(self.leaves)
        self.leaves.append(leaf)
        return place

    def scalars_known_to_change(self, hyperparameters: Sequence[range]) -> set[int]:
        """Positions in `scalars` that are inputs even before they have been seen to differ."""
        serials = {serial for each in hyperparameters for serial in each}
        changes = [
            node.serial in serials or index in node.call.always_inputs
            for node in self.nodes
            for index in range(len(node.scalars))
        ]
        return {position for position, is_input in enumerate(changes) if is_input}


def body_of(call: Call) -> ir.Graph:
    assert call.body is not None
    return with_sizes(call.body, call.attributes) if call.attributes else call.body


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


extensions.on_change.append(lowered_call.cache_clear)


def _pending_ancestors(roots: Sequence[Node]) -> set[Node]:
    stack = [root for root in roots if root.buffer is None]
    found = set(stack)
    while stack:
        for operand in stack.pop().operands:
            if operand.buffer is None and operand not in found:
                found.add(operand)
                stack.append(operand)
    return found
