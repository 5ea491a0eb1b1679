"""A loop that runs a fixed number of times."""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value


def repeat(
    count: int,
    step: Callable[..., Sequence[Value]],
    state: Sequence[Value],
    fixed: Sequence[Value] = (),
) -> Sequence[Value]:
    """Replaces the state by `step(turn, *state, *fixed)` for each turn in `range(count)`."""

    def body(turn: Value, *rest: Value) -> list[Value]:
        return [turn + 1, *step(turn, *rest), *rest[len(state) :]]

    operands = [ops.scalar(0, DType.i64), *state, *fixed]
    types = [each.type for each in operands]
    condition = trace(lambda turn, *rest: turn < count, *types)
    results = prims.while_.apply(*operands, condition=condition, body=trace(body, *types))
    return results[1 : 1 + len(state)]
