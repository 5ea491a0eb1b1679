"""Loops in which each element takes as many steps as it needs."""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.graph import Value


def iterate(
    is_pending: Callable[..., Value], step: Callable[..., Sequence[Value]], *state: Value
) -> Sequence[Value]:
    """Applies `step` to each element's state for as long as `is_pending` holds of it.

    The parts of the state broadcast together. Neither function may read any other value.
    """

    def condition(*now: Value) -> Value:
        return ops.any_(is_pending(*now), range(len(shape)))

    def body(*now: Value) -> list[Value]:
        pending, pairs = is_pending(*now), zip(step(*now), now, strict=True)
        return [old if new is old else ops.where(pending, new, old) for new, old in pairs]

    shape = ops.common_shape(*(each.shape for each in state))
    start = [ops.broadcast_to(each, shape) for each in state]
    if start[0].type.is_empty:
        return start
    types = [each.type for each in start]
    return prims.while_.apply(*start, condition=trace(condition, *types), body=trace(body, *types))
