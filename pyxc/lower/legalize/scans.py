"""Expands a scan along an axis of symbolic length into a loop."""

import functools
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite


def expand_symbolic_scans(graph: Graph) -> Graph:
    """StableHLO's scan has a window of fixed size, so this is a loop that doubles its reach."""
    return rewrite(graph, on(prims.scan)(_by_doubling))


def expand_symbolic_sums(graph: Graph) -> Graph:
    """The same for `cumsum`, which IREE has an op of its own for."""
    return rewrite(graph, on(prims.cumsum)(_by_doubling))


def _running_totals(x: Value, combine: Callable[..., Value]) -> Value:
    """A scan along the first axis, whose length is symbolic.

    Each iteration combines every element with the one twice as far back as in the iteration before.
    """
    length = x.shape[0]

    def iteration(reach: Value, totals: Value) -> list[Value]:
        earlier = prims.iota(size=length, dtype=DType.i64) - reach
        joins = earlier >= 0
        joined = combine(prims.gather(totals, ops.maximum(earlier, 0)), totals)
        totals = ops.where(ops.broadcast(joins, totals.shape, [0]), joined, totals)
        # Without the barrier, fusion would make each iteration compute the earlier ones twice.
        return [reach * 2, prims.barrier(totals)]

    state = [ops.scalar(1, DType.i64), x]
    types = [each.type for each in state]
    condition = trace(lambda reach, *_: reach < ops.scalar(length, DType.i64), *types)
    return prims.while_.apply(*state, condition=condition, body=trace(iteration, *types))[1]


def _by_doubling(node: Node) -> Replacement:
    if isinstance(node.result.shape[node["axis"]], int):
        return None
    combine = functools.partial(_on_tensors, node["body"]) if node.op is prims.scan else prims.add
    totals = _running_totals(ops.move_axis(node.operands[0], node["axis"], 0), combine)
    return ops.move_axis(totals, 0, node["axis"])


def _on_tensors(body: Graph, *operands: Value) -> Value:
    """Applies a region of scalars to each element."""
    made = dict(zip(body.inputs, operands, strict=True))
    for node in body.nodes:
        assert isinstance(node.op, Primitive)
        result = node.op(*(made[each] for each in node.operands), **node.attributes)
        made[node.result] = ops.broadcast_to(result, operands[0].shape)
    return made[body.outputs[0]]
