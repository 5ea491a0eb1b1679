"""Keeping apart the ops whose threads would have to wait for each other."""

from pyxc.ir import prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Pass, Replacement, on, rewrite

_REDUCTIONS = (prims.reduce_sum, prims.reduce_max, prims.reduce_min, prims.reduce)


def isolate_loop_nests(graph: Graph) -> Graph:
    """IREE fuses a reduction or a product with its neighbours, whose threads then race."""
    return rewrite(graph, _finish_first, _alone)


@on(*_REDUCTIONS)
def _finish_first(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)
    return list(map(prims.barrier, node.op.apply(*node.operands, **node.attributes)))


@on(prims.matmul, prims.cumsum, prims.sort, prims.scatter)
def _alone(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)
    operands = (x if x.made_by(prims.barrier) else prims.barrier(x) for x in node.operands)
    return list(map(prims.barrier, node.op.apply(*operands, **node.attributes)))


def isolate_every_op(graph: Graph) -> Graph:
    """Gives each op a kernel of its own: slow, but what is left when IREE fails on a fusion."""
    return rewrite(graph, _finish_any, in_regions=in_loops_and_branches(isolate_every_op))


def _finish_any(node: Node) -> Replacement:
    op = node.op
    if not isinstance(op, Primitive) or op in (prims.barrier, prims.constant, prims.call):
        return None
    return list(map(prims.barrier, op.apply(*node.operands, **node.attributes)))


def in_loops_and_branches(transform: Pass) -> Pass:
    """The body of a reduction, whose inputs are all scalars, may hold no barrier."""
    return lambda region: transform(region) if any(x.rank for x in region.inputs) else region
