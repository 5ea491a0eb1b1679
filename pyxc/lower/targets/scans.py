"""The form of a scan along an axis of symbolic length."""

import functools

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite


def expand_symbolic_scans(graph: Graph) -> Graph:
    """StableHLO's scan has a window of fixed size, so this is a loop that doubles its reach."""
    return rewrite(graph, _by_doubling)


def expand_symbolic_sums(graph: Graph) -> Graph:
    """The same for `cumsum`, which IREE has an op of its own for."""
    return rewrite(graph, _sum_by_doubling)


def doubled(node: Node) -> Value:
    """Each turn joins every element with the one that is twice as far back as at the last."""
    x, axis = node.operands[0], node["axis"]
    length = x.shape[axis]
    combine = functools.partial(_on_tensors, node["body"]) if node.op is prims.scan else prims.add

    def turn(reach: Value, totals: Value) -> list[Value]:
        earlier = prims.iota(size=length, dtype=DType.i64) - reach
        joined = combine(prims.gather(totals, ops.maximum(earlier, 0)), totals)
        return [
            reach * 2,
            ops.where(ops.broadcast(earlier >= 0, totals.shape, [0]), joined, totals),
        ]

    state = [ops.scalar(1, DType.i64), ops.move_axis(x, axis, 0)]
    if isinstance(length, int):
        for _ in range((length - 1).bit_length()):
            reach, totals = turn(*state)
            # Fused, each turn would compute all those before it twice.
            state = [reach, prims.barrier(totals)]
    else:
        types = [each.type for each in state]
        condition = trace(lambda reach, _: reach < ops.scalar(length, DType.i64), *types)
        state = list(prims.while_.apply(*state, condition=condition, body=trace(turn, *types)))
    return ops.move_axis(state[1], 0, axis)


@on(prims.scan)
def _by_doubling(node: Node) -> Replacement:
    return None if isinstance(node.result.shape[node["axis"]], int) else doubled(node)


@on(prims.cumsum)
def _sum_by_doubling(node: Node) -> Replacement:
    return None if isinstance(node.result.shape[node["axis"]], int) else doubled(node)


def _on_tensors(body: Graph, *operands: Value) -> Value:
    """Applies a region of scalars to each element."""
    made = dict(zip(body.inputs, operands, strict=True))
    for node in body.nodes:
        assert isinstance(node.op, Primitive)
        result = node.op(*(made[each] for each in node.operands), **node.attributes)
        made[node.result] = ops.broadcast_to(result, operands[0].shape)
    return made[body.outputs[0]]
