"""The table of lowerings, and the pass that applies them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import torch

from pyxc.errors import PyxcError, Unsupported
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp, Graph, Node, OperandRef, Value
from pyxc.ir.rewrite import Replacement, rewrite
from pyxc.ir.types import Shape, TensorType
from pyxc.lower import extensions
from pyxc.lower.aten import schemas
from pyxc.lower.aten.promotion import RuntimeScalar, cast, math_dtype
from pyxc.lower.aten.schemas import Overload

aten: Any = torch.ops.aten
# pyxc's own ops, for what ATen has no one op for.
library = torch.library.Library("pyxc", "FRAGMENT")
own_ops: Any = torch.ops.pyxc

Results = Value | Sequence[Value | None]
ProbeValue = int | Literal["identity"]
Function = TypeVar("Function", bound=Callable[..., Results])


class Out(NamedTuple):
    """What PyTorch reports of a call's results. Every lowering gets it as its first argument."""

    types: tuple[TensorType, ...]

    @property
    def type(self) -> TensorType:
        return self.types[0]

    @property
    def dtype(self) -> DType:
        return self.types[0].dtype

    @property
    def shape(self) -> Shape:
        return self.types[0].shape

    @property
    def math(self) -> DType:
        """The dtype that PyTorch computes the first result in."""
        return math_dtype(self.dtype)


@dataclass(frozen=True)
class Lowering:
    """A function from an op's arguments, in the schema's order, to its results.

    `dynamic_scalars` holds the positions of the arguments that may become run-time inputs.
    A lowering that `uses_rng` also gets `seed` and `offset`, and one that `takes_tf32` may get
    `tf32`. To learn a call's result types, the device runs the CPU kernel on tensors filled with
    `probe_value`, or on identity matrices.
    """

    key: Hashable
    function: Callable[..., Results]
    dynamic_scalars: frozenset[int] = frozenset()
    uses_rng: bool = False
    probe_value: ProbeValue = 0
    takes_tf32: bool = False

    def apply(self, out: Out, *arguments: Any, **named: Any) -> list[Value]:
        function = self.function
        if _has_complex((*out.types, *arguments, *named.values())):
            if self.key not in _FOR_COMPLEX:
                raise Unsupported("it is not compiled for complex numbers")
            function = _FOR_COMPLEX[self.key] or function
        results = function(out, *arguments, **named)
        return [results] if isinstance(results, Value) else [r for r in results if r is not None]


_LOWERINGS: dict[Hashable, Lowering] = {}
# The lowerings for complex calls, where None means the real lowering. A formula that is right for
# real numbers may lack a conjugate, so no op is here by default.
_FOR_COMPLEX: dict[Hashable, Callable[..., Results] | None] = {}


def lowering(
    *overloads: Overload | ForeignOp,
    dynamic_scalars: str = "",
    uses_rng: bool = False,
    probe_value: ProbeValue = 0,
    takes_tf32: bool = False,
) -> Callable[[Function], Function]:
    """Registers a lowering for ATen ops, and with them for their in-place, `out=` and scalar forms.

    `dynamic_scalars` names the scalar arguments that may change between runs, separated by spaces.
    """

    def register(function: Function) -> Function:
        for op in overloads:
            positions = (schemas.argument_names(op).index(name) for name in dynamic_scalars.split())
            found = Lowering(
                _key(op), function, frozenset(positions), uses_rng, probe_value, takes_tf32
            )
            _register(_LOWERINGS, op, found)
        return function

    return register


def complex_lowering(*overloads: Overload) -> Callable[[Function], Function]:
    """Registers the lowering that an op uses instead when a call has complex numbers."""

    def register(function: Function) -> Function:
        for op in overloads:
            _register(_FOR_COMPLEX, op, function)
        return function

    return register


def holds_for_complex(*overloads: Overload | ForeignOp) -> None:
    """Declares that these ops' lowerings are right for complex numbers as they stand."""
    for op in overloads:
        _register(_FOR_COMPLEX, op, None)


def set_custom_lowering(op: Overload, found: Lowering | None) -> None:
    """Replaces a custom op's lowering, which serves complex numbers too, or removes it."""
    name = schemas.text_name(op)
    if found is None:
        _LOWERINGS.pop(name, None)
        extensions.lowered_ops.pop(name, None)
    else:
        _LOWERINGS[name], _FOR_COMPLEX[name], extensions.lowered_ops[name] = found, None, op


def _key(op: Overload | ForeignOp) -> Hashable:
    return op.name if isinstance(op, ForeignOp) else schemas.family(op)


def _register(table: dict[Hashable, Any], op: Overload | ForeignOp, entry: object) -> None:
    if _key(op) in table:
        raise PyxcError(f"{op} already has a lowering")
    table[_key(op)] = entry


def _has_complex(argument: Any) -> bool:
    if isinstance(argument, Value | TensorType):
        return argument.dtype.is_complex
    if isinstance(argument, list | tuple):
        return any(map(_has_complex, argument))
    return isinstance(argument, complex)


def lowering_for(op: Overload) -> Lowering | None:
    return _LOWERINGS.get(schemas.family(op))


def required_lowering(op: Overload) -> Lowering:
    return _LOWERINGS[schemas.family(op)]


def lower_aten(graph: Graph) -> Graph:
    """Replaces each recorded call by primitives with exactly the types that PyTorch reported."""
    return rewrite(graph, _lower_call)


def _lower_call(node: Node) -> Replacement:
    if not isinstance(node.op, ForeignOp):
        return None
    op = schemas.overload_named(node.op.name)
    found = _LOWERINGS.get(node.op.name) if op is None else lowering_for(op)
    if found is None:
        raise Unsupported(f"{node.op.name} has no lowering")
    bind = functools.partial(_bound, operands=node.operands)
    named = {name: bind(attribute) for name, attribute in node.attributes.items()}
    if found.uses_rng and isinstance(named.get("offset"), int):
        named["offset"] = RuntimeScalar(cast(named["offset"], DType.i64))
    ordered = [] if op is None else schemas.take_arguments(op, named)
    return found.apply(Out(node.result_types), *ordered, **named)


def _bound(attribute: Any, operands: Sequence[Value]) -> Any:
    if isinstance(attribute, OperandRef):
        operand = operands[attribute.position]
        return RuntimeScalar(operand) if attribute.is_scalar else operand
    if isinstance(attribute, tuple):
        return tuple(_bound(each, operands) for each in attribute)
    return attribute
