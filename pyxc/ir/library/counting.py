"""A counted loop, whose trip count is known before it starts."""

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
    """Replaces the state by `step(i, *state, *fixed)` for each iteration `i` in `range(count)`."""

    def goes_on(iteration: Value, *rest: Value) -> Value:
        return iteration < (rest[-1] if isinstance(count, Value) else ops.scalar(count, DType.i64))

    def body(iteration: Value, *rest: Value) -> list[Value]:
        return [
            iteration + 1,
            *step(iteration, *rest[: len(state) + len(fixed)]),
            *rest[len(state) :],
        ]

    operands = [ops.scalar(0, DType.i64), *state, *fixed]
    operands += [count] if isinstance(count, Value) else []
    types = [each.type for each in operands]
    condition = trace(goes_on, *types)
    results = prims.while_.apply(*operands, condition=condition, body=trace(body, *types))
    return results[1 : 1 + len(state)]
