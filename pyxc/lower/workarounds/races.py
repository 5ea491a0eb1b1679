"""Keeping apart the ops whose threads would have to wait for each other."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.workarounds.barriers import REDUCTIONS, finished_first, in_loops_and_branches


def isolate_loop_nests(graph: Graph) -> Graph:
    """IREE fuses a reduction or a product with its neighbours, whose threads then race."""
    return rewrite(graph, on(*REDUCTIONS)(finished_first), _alone)


def scan_along_rows(graph: Graph) -> Graph:
    """IREE gives every thread of a workgroup the whole of a scan along any axis but the last."""
    return rewrite(graph, _along_last_axis)


@on(prims.cumsum)
def _along_last_axis(node: Node) -> Replacement:
    (x,), axis, last = node.operands, node["axis"], node.result.rank - 1
    if axis == last:
        return None
    return ops.move_axis(prims.cumsum(ops.move_axis(x, axis, last), axis=last), last, axis)


@on(prims.matmul, prims.cumsum, prims.sort, prims.scatter)
def _alone(node: Node) -> Replacement:
    operands = (x if x.made_by(prims.barrier) else prims.barrier(x) for x in node.operands)
    return finished_first(node, operands)


def isolate_every_op(graph: Graph) -> Graph:
    """Gives each op a kernel of its own: slow, but what is left when IREE fails on a fusion."""
    return rewrite(graph, _finish_any, in_regions=in_loops_and_branches(isolate_every_op))


def _finish_any(node: Node) -> Replacement:
    op = node.op
    if not isinstance(op, Primitive) or op in (prims.barrier, prims.constant, prims.call):
        return None
    return finished_first(node)
