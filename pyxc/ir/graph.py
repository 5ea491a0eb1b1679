"""The SSA graph: values, the nodes that define them, and their order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pyxc.ir.dims import Dim, SymbolicDim, symbols_in
from pyxc.ir.dtypes import DType
from pyxc.ir.locations import Location
from pyxc.ir.types import Shape, TensorType

Attributes = Mapping[str, Any]
Operand: TypeAlias = "Value | complex"


@dataclass(frozen=True)
class ForeignOp:
    """An op that the IR only carries, such as an ATen call. Its node states its result types."""

    name: str
    has_effect: bool = False
    is_elementwise = is_layout = False


@dataclass(frozen=True)
class OperandRef:
    """Stands in a foreign node's attributes for one of its operands.

    `is_scalar` marks a 0-d operand that was a Python number, which promotes differently.
    """

    position: int
    is_scalar: bool = False


def attribute_leaves(attributes: Attributes) -> list[Any]:
    """The attributes' values, with each tuple replaced by what it holds."""
    values = list(attributes.values())
    for value in values:
        if isinstance(value, tuple):
            values.extend(value)
    return [value for value in values if not isinstance(value, tuple)]


class Op:
    """An op that the IR understands; see `Primitive`."""

    name: str
    has_effect: bool
    is_elementwise: bool
    # Whether it only rearranges or repeats the elements of its one operand, at fixed strides.
    is_layout: bool
    # Whether its regions are opaque to rewrites.
    is_sealed = False


# Applies the elementwise primitive of a name. `ops`, which is built on this module, provides it.
_apply_elementwise: Callable[..., "Value"]


def define_operators(apply_elementwise: Callable[..., "Value"]) -> None:
    global _apply_elementwise
    _apply_elementwise = apply_elementwise


def _operator(name: str, *, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        return _apply_elementwise(name, *((other, self) if reflected else (self, other)))

    return apply


class Value:
    """A graph's input or a node's result.

    The operators build nodes. They broadcast and accept Python numbers, but never promote.
    `==` keeps its usual meaning, identity; `ops.equal` compares elements.
    """

    __slots__ = ("node", "type")

    def __init__(self, type_: TensorType, node: "Node | None" = None) -> None:
        self.type = type_
        self.node = node

    def __repr__(self) -> str:
        return f"<{self.node.op.name if self.node else 'input'}: {self.type}>"

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return self.type.size

    def made_by(self, op: Op) -> "Node | None":
        """The node that defines this value, if it applies `op`."""
        return self.node if self.node is not None and self.node.op is op else None

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)

    def __neg__(self) -> "Value":
        return _apply_elementwise("neg", self)

    def __invert__(self) -> "Value":
        return _apply_elementwise("not", self)

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value until it runs; use ops.where")


class Node:
    """One application of an op. Nodes never change: a pass builds a new graph."""

    __slots__ = ("attributes", "location", "op", "operands", "results")

    def __init__(
        self,
        op: Op | ForeignOp,
        operands: Sequence[Value],
        attributes: Attributes,
        result_types: Sequence[TensorType],
        location: Location | None = None,
    ) -> None:
        self.op = op
        self.operands = tuple(operands)
        self.attributes = attributes
        self.results = tuple([Value(type_, self) for type_ in result_types])
        self.location = location

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def result_types(self) -> tuple[TensorType, ...]:
        return tuple([result.type for result in self.results])

    @property
    def symbolic_attributes(self) -> list[SymbolicDim]:
        return [leaf for leaf in attribute_leaves(self.attributes) if isinstance(leaf, SymbolicDim)]

    @property
    def regions(self) -> dict[str, "Graph"]:
        """The attributes that are graphs. A region sees only its own inputs."""
        return {name: each for name, each in self.attributes.items() if isinstance(each, Graph)}


@dataclass(eq=False)
class Graph:
    """A function from inputs to outputs, with its nodes in an order in which they can run.

    `parameters` holds the positions of the inputs that stay the same from call to call.
    """

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    parameters: frozenset[int] = frozenset()

    @property
    def input_types(self) -> tuple[TensorType, ...]:
        return tuple(value.type for value in self.inputs)

    @property
    def output_types(self) -> tuple[TensorType, ...]:
        return tuple(value.type for value in self.outputs)

    def dtypes(self) -> set[DType]:
        results = (result for node in self.walk() for result in node.results)
        return {value.dtype for value in (*self.inputs, *results)}

    def symbols(self) -> set[str]:
        results = (result for node in self.walk() for result in node.results)
        dims = {size for value in (*self.inputs, *results) for size in value.shape}
        dims.update(size for node in self.walk() for size in node.symbolic_attributes)
        return {name for size in dims for name in symbols_in(size)}

    def walk(self) -> Iterator[Node]:
        """Every node, those inside regions included."""
        graphs = [self]
        while graphs:
            for node in graphs.pop().nodes:
                yield node
                graphs.extend(node.regions.values())
