"""How a primitive is defined: its type rule, with its reference evaluation beside it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyxc.errors import IRError
from pyxc.ir.builder import emit
from pyxc.ir.dtypes import Kind
from pyxc.ir.graph import Attributes, Graph, Node, Op, Value
from pyxc.ir.signature import Signature, counted
from pyxc.ir.types import UNKNOWN, Axes, TensorType

TypeRule = Callable[..., TensorType | Sequence[TensorType]]

PRIMITIVES: dict[str, "Primitive"] = {}


class Primitive(Op):
    """An op with known meaning. Calling it adds a node to the graph under construction.

    The type rule takes operand types and the attributes. `evaluate` takes numpy arrays and the
    attributes, with symbols resolved and regions turned into functions.
    """

    def __init__(
        self,
        name: str,
        doc: str,
        type_rule: TypeRule,
        evaluate: Callable[..., Any],
        *,
        is_elementwise: bool = False,
        is_layout: bool = False,
        has_effect: bool = False,
    ) -> None:
        if name in PRIMITIVES:
            raise IRError(f"the primitive {name} is defined twice")
        PRIMITIVES[name] = self
        self.name = name
        self.doc = doc
        self.type_rule = type_rule
        self.evaluate = evaluate
        self.is_elementwise = is_elementwise
        self.is_layout = is_layout
        self.has_effect = has_effect

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Value, **attributes: Any) -> Value:
        (result,) = self.apply(*operands, **attributes)
        return result

    def apply(self, *operands: Value, **attributes: Any) -> Sequence[Value]:
        """Like a call, for any number of results."""
        types = self.infer([operand.type for operand in operands], attributes)
        return emit(Node(self, operands, attributes, types))

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        try:
            results = self.type_rule(*types, **attributes)
        except (IRError, TypeError) as error:
            raise IRError(f"{self.name}({', '.join(map(str, types))}): {error}") from None
        return (results,) if isinstance(results, TensorType) else tuple(results)

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.type_rule)

    def check(
        self,
        types: Sequence[TensorType],
        attributes: Attributes,
        stated: tuple[TensorType, ...],
        where: str = "",
    ) -> tuple[TensorType, ...]:
        """Like `infer`, for a node that may be malformed. `stated` is what it claims to return."""
        self.signature.check(self.name, len(types), attributes)
        inferred = self.infer(types, attributes)
        if inferred != stated:
            where = where or self.name
            if len(inferred) != len(stated):
                count = counted(len(inferred), "result")
                raise IRError(f"{where} gives {count}, not {len(stated)}")
            if any(each is not UNKNOWN for each in stated):
                raise IRError(f"{where} gives {list(inferred)}, not {list(stated)}")
        return inferred


def primitive(evaluate: Callable[..., Any], **traits: bool) -> Callable[[TypeRule], Primitive]:
    """Defines a primitive from its type rule, which also gives its name and documentation."""

    def define(rule: TypeRule) -> Primitive:
        return Primitive(rule.__name__.rstrip("_"), rule.__doc__ or "", rule, evaluate, **traits)

    return define


def require(condition: bool, constraint: str) -> None:
    if not condition:
        raise IRError(constraint)


def require_kind(x: TensorType, kind: Kind) -> None:
    require(x.dtype.kind in kind, f"{x.dtype} elements are not accepted")


def require_one_dtype(*types: TensorType) -> None:
    require(len({each.dtype for each in types}) == 1, "operands must have one dtype")


def require_axes(axes: Axes, rank: int) -> None:
    in_range = all(0 <= axis < rank for axis in axes)
    require(
        in_range and len(set(axes)) == len(axes),
        f"axes {list(axes)} must be distinct and below {rank}",
    )


def require_one_per_axis(count: int, **attributes: Sequence[object]) -> None:
    for name, values in attributes.items():
        require(len(values) == count, f"{name} needs {count} entries, got {len(values)}")


def require_scalar_body(
    body: Graph, inputs: Sequence[TensorType], outputs: Sequence[TensorType]
) -> None:
    """The body must map one element of each of `inputs` to one of each of `outputs`."""
    taken, given = (tuple(x.with_shape(()) for x in each) for each in (inputs, outputs))
    fits = (body.input_types, body.output_types) == (taken, given)
    require(fits, f"the body must map {list(taken)} to {list(given)}")
    scalar_only = all(node.op.is_elementwise or not node.operands for node in body.nodes)
    require(scalar_only, "the body must hold only elementwise ops and constants")
    ranks = (result.rank for node in body.nodes for result in node.results)
    require(not any(ranks), "the body must hold only scalars")
