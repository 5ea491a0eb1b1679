"""Fits a user's lowering of a custom op into the table of lowerings."""

from collections.abc import Callable, Collection
from typing import Any

from pyxc.errors import ExtensionError, IRError, Unsupported
from pyxc.ir.builder import building, emit
from pyxc.ir.dims import SymbolicDim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Value, attribute_leaves
from pyxc.ir.primitive import Primitive
from pyxc.lower import extensions
from pyxc.lower.aten import schemas
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.registry import Lowering, Out
from pyxc.lower.aten.schemas import Argument, Overload
from pyxc.support import interrupts

_SCALAR_TYPES = {"bool": DType.i1, "int": DType.i64, "SymInt": DType.i64, "float": DType.f32}


def lowering_of(
    op: Overload, function: Callable[..., Any], dynamic_scalars: Collection[str]
) -> Lowering:
    """`function` takes the op's own arguments, and no `Out`."""
    name, listed = schemas.text_name(op), schemas.arguments(op)
    scalars = [each.name for each in listed if each.type in _SCALAR_TYPES]
    if unknown := sorted(set(dynamic_scalars) - set(scalars)):
        raise ExtensionError(
            f"{name} has no bool, int or float argument {unknown[0]!r}; it has {scalars}"
        )

    def lower(out: Out, *values: Any) -> list[Value]:
        leaves = attribute_leaves({"values": values})
        dtypes = {x.dtype.part for x in (*out.types, *leaves) if hasattr(x, "dtype")}
        named = {
            each.name: _as_input(each, value, DType.f64 in dtypes)
            if each.name in dynamic_scalars
            else _fixed(each, value)
            for each, value in zip(listed, values, strict=True)
        }
        args = [named.pop(each.name) for each in listed if not each.is_keyword]
        try:
            with building(body := Graph()):
                returned = function(*args, **named)
        except Exception as error:
            # From a frame of the user's, it would be taken for an interrupt and end the step.
            interrupts.pass_on(error)
            raise Unsupported(extensions.describe(error, function)) from error
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        types = [each.type if isinstance(each, Value) else each for each in results]
        if types != list(out.types):
            raise IRError(
                f"the lowering of {name} gave {types}, but its fake kernel gives {list(out.types)}"
            )
        for node in body.nodes:
            # A malformed node should show at this call, and not when the whole step is verified.
            assert isinstance(node.op, Primitive)
            node.op.check([x.type for x in node.operands], node.attributes, node.result_types)
            emit(node)
        return results

    positions = (at for at, each in enumerate(listed) if each.name in dynamic_scalars)
    return Lowering(name, lower, frozenset(positions))


def _as_input(argument: Argument, scalar: Any, is_wide: bool) -> Value:
    dtype = _SCALAR_TYPES[argument.type]
    return cast(scalar, DType.f64 if dtype is DType.f32 and is_wide else dtype)


def _fixed(argument: Argument, value: Any) -> Any:
    """A symbol equals no number, so `if mode == 2` would quietly take the wrong branch."""
    if any(isinstance(each, SymbolicDim) for each in attribute_leaves({argument.name: value})):
        raise Unsupported(f"its argument {argument.name} varies, and is not in `dynamic_scalars`")
    return value
