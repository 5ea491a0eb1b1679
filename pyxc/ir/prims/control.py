"""Control-flow primitives, run-time checks and the optimization barrier."""

from collections.abc import Callable, Sequence

from pyxc.errors import PyxcError
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Graph
from pyxc.ir.primitive import primitive, require
from pyxc.ir.types import TensorType

Region = Callable[..., Sequence[Array]]

_FLAG = TensorType(DType.i1, ())

CHECK_ERRORS: dict[str, type[Exception]] = {
    "IndexError": IndexError,
    "RuntimeError": RuntimeError,
    # The IR knows no torch. The lowerings put PyTorch's own subclass here.
    "LinAlgError": RuntimeError,
}


class CheckFailed(PyxcError):
    """The evaluator met a `check` whose condition is false."""


def _require_pure(*regions: Graph) -> None:
    effects = any(node.op.has_effect for region in regions for node in region.nodes)
    require(not effects, "a region must not hold a check")


def _while(*state: Array, condition: Region, body: Region) -> Sequence[Array]:
    while condition(*state)[0]:
        state = tuple(body(*state))
    return state


@primitive(_while)
def while_(*state: TensorType, condition: Graph, body: Graph) -> Sequence[TensorType]:
    """Replaces the state by `body(state)` for as long as `condition(state)` holds."""
    tests = condition.input_types == state and condition.output_types == (_FLAG,)
    require(tests, "the condition must map the state to i1[]")
    require(body.input_types == body.output_types == state, "the body must keep the state's types")
    _require_pure(condition, body)
    return state


@primitive(lambda flag, *operands, then, otherwise: (then if flag else otherwise)(*operands))
def if_(
    flag: TensorType, *operands: TensorType, then: Graph, otherwise: Graph
) -> Sequence[TensorType]:
    """`then(operands)` if the flag is set, else `otherwise(operands)`."""
    require(flag == _FLAG, "the flag must be i1[]")
    require(then.input_types == otherwise.input_types == operands, "branches take the operands")
    require(then.output_types == otherwise.output_types, "branches must return the same types")
    _require_pure(then, otherwise)
    return then.output_types


@primitive(lambda *operands, body: body(*operands))
def call(*operands: TensorType, body: Graph) -> Sequence[TensorType]:
    """`body(operands)`. It groups nodes, and costs nothing at run time."""
    require(body.input_types == operands, "the body must take the operands")
    _require_pure(body)
    return body.output_types


def _check(holds: Array, error: str, message: str) -> tuple[()]:
    if not holds:
        raise CheckFailed(f"{error}: {message}")
    return ()


@primitive(_check, has_effect=True)
def check(holds: TensorType, *, error: str, message: str) -> tuple[()]:
    """Fails the run with the named Python exception unless the operand is true."""
    require(holds == _FLAG, "the condition must be i1[]")
    require(error in CHECK_ERRORS, f"the error must be one of {', '.join(CHECK_ERRORS)}")
    return ()


@primitive(lambda x: x)
def barrier(x: TensorType) -> TensorType:
    """The operand, hidden from every optimization and computed in full."""
    return x
