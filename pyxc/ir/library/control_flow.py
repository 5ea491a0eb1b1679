"""Branches and loops whose bodies may hold checks, as the IR's `if` and `while`.

A region may hold no check, so it gives the number of the first that failed, to be raised outside.
"""

from collections.abc import Callable, Sequence

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.checks import checks_in, report_checks
from pyxc.ir.passes.editing import splice

Body = Callable[..., Sequence[Value]]


def branch(flag: Value, then: Body, otherwise: Body, operands: Sequence[Value]) -> Sequence[Value]:
    checks: list[Node] = []
    first, second = (_reporting(body, operands, checks) for body in (then, otherwise))
    if first.output_types != second.output_types:
        raise Unsupported("its branches give results of different sizes")
    *results, failed = prims.if_.apply(flag, *operands, then=first, otherwise=second)
    _raise_outside(checks, failed)
    return results


def loop(goes_on: Value, turn: Body, state: Sequence[Value]) -> Sequence[Value]:
    """`turn` maps the state to whether to go on, and the next state."""
    checks: list[Node] = []
    step = _reporting(turn, state, checks)
    operands = [goes_on, *state, ops.scalar(-1, DType.i32)]
    types = tuple(each.type for each in operands)
    if step.output_types != types:
        raise Unsupported("its body changes the size or the dtype of what it carries")
    condition = trace(lambda go, *rest: go & (rest[-1] < 0), *types)
    body = trace(lambda _, *rest: splice(step, rest[:-1]), *types)
    _, *results, failed = prims.while_.apply(*operands, condition=condition, body=body)
    _raise_outside(checks, failed)
    return results


def _reporting(body: Body, operands: Sequence[Value], checks: list[Node]) -> Graph:
    """Traces a region, and appends its checks to `checks`.

    The region's last output is the failed check's index in `checks`, or -1.
    """
    graph, before = trace(body, *(each.type for each in operands)), len(checks)
    checks += checks_in(graph)

    def reporting(*inputs: Value) -> list[Value]:
        results = splice(report_checks(graph), inputs)
        if len(checks) == before:
            return [*results, ops.scalar(-1, DType.i32)]
        return [*results[:-1], ops.where(results[-1] < 0, -1, results[-1] + before)]

    return trace(reporting, *graph.input_types)


def _raise_outside(checks: Sequence[Node], failed: Value) -> None:
    for number, check in enumerate(checks):
        prims.check.apply(ops.not_equal(failed, number), **check.attributes)
