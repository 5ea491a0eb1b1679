"""A loop that runs a number of times that is known before it starts."""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value


def repeat(
    count: Dim | Value,
    step: Callable[..., Sequence[Value]],
    state: Sequence[Value],
    fixed: Sequence[Value] = (),
) -> Sequence[Value]:
    """Replaces the state by `step(turn, *state, *fixed)` for each turn in `range(count)`."""

    def goes_on(turn: Value, *rest: Value) -> Value:
        return turn < (rest[-1] if isinstance(count, Value) else ops.scalar(count, DType.i64))

    def body(turn: Value, *rest: Value) -> list[Value]:
        return [turn + 1, *step(turn, *rest[: len(state) + len(fixed)]), *rest[len(state) :]]

    operands = [ops.scalar(0, DType.i64), *state, *fixed]
    operands += [count] if isinstance(count, Value) else []
    types = [each.type for each in operands]
    condition = trace(goes_on, *types)
    results = prims.while_.apply(*operands, condition=condition, body=trace(body, *types))
    return results[1 : 1 + len(state)]
