"""Loops whose bodies may use values from outside them, which the IR's regions may not."""

from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Value
from pyxc.ir.passes.editing import substitute

Step = Callable[..., Value | Sequence[Value]]


def loop_while(holds: Callable[..., Value], step: Step, *state: Value) -> list[Value]:
    """Replaces the state by `step(*state)` for as long as `holds(*state)`."""
    types = [each.type for each in state]
    condition, body = trace(holds, *types), trace(step, *types)
    outer = list(dict.fromkeys([*_free_values(condition), *_free_values(body)]))
    condition, body = _taking(condition, outer), _taking(body, outer)
    body.outputs += body.inputs[len(state) :]
    return list(prims.while_.apply(*state, *outer, condition=condition, body=body))[: len(state)]


def for_each(count: Dim, step: Step, *state: Value, backward: bool = False) -> list[Value]:
    """Replaces the state by `step(k, *state)` for each `k` below `count`, an `i64` scalar."""
    if count == 0 or state[0].type.is_empty:
        return list(state)

    def counted(done: Value, *current: Value) -> list[Value]:
        new = step(ops.scalar(count - 1, DType.i64) - done if backward else done, *current)
        return [done + 1, *([new] if isinstance(new, Value) else new)]

    def holds(done: Value, *_: Value) -> Value:
        return done < ops.scalar(count, DType.i64)

    return loop_while(holds, counted, ops.scalar(0, DType.i64), *state)[1:]


def _free_values(region: Graph) -> list[Value]:
    own = {*region.inputs, *(result for node in region.nodes for result in node.results)}
    used = [*(operand for node in region.nodes for operand in node.operands), *region.outputs]
    return [value for value in used if value not in own]


def _taking(region: Graph, outer: Sequence[Value]) -> Graph:
    """The region with one more input for each of the outer values."""
    inner = {value: Value(value.type) for value in outer}
    return substitute(Graph([*region.inputs, *inner.values()], region.nodes, region.outputs), inner)
