"""Shapes whose work IREE shares rightly among a workgroup's threads.

On Vulkan, where an inner axis gets one thread, IREE hands the next axis to that thread too. The
others repeat its work, which is slow, and in a sum is a race.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import product
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite


def even_out_threads(graph: Graph) -> Graph:
    """Pads a matmul's odd axes, and gives a reduction's result a single axis."""
    return rewrite(graph, _even_matmul, _flat_reduction)


@on(prims.matmul)
def _even_matmul(node: Node) -> Replacement:
    x, y = node.operands
    spare = [
        size % 2 if isinstance(size, int) and size > 1 else 0 for size in node.result.shape[-2:]
    ]
    if not any(spare) and x.rank < 4:
        return None
    x = ops.pad_end(x, -1 if node.attributes.get("transpose_x") else -2, spare[0])
    y = ops.pad_end(y, -2 if node.attributes.get("transpose_y") else -1, spare[1])
    batch = x.shape[:-2]
    x, y = (ops.flatten(each, 0, -2) if batch else each for each in (x, y))
    padded = prims.matmul(x, y, **node.attributes)
    whole = ops.reshape(padded, (*batch, *padded.shape[-2:]))
    return ops.slice_box(whole, [0] * whole.rank, node.result.shape)


@on(prims.reduce_sum, prims.reduce_max, prims.reduce_min)
def _flat_reduction(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)
    (x,), axes = node.operands, sorted(node["axes"])
    kept = ops.other_axes(x.rank, axes)
    if sum(size != 1 for size in node.result.shape) < 2:
        return None
    is_last = axes[-1] == x.rank - 1
    moved = ops.transpose(x, (*kept, *axes) if is_last else (*axes, *kept))
    shape = node.result.size, product(x.shape[axis] for axis in axes)
    rows = prims.barrier(ops.reshape(moved, shape if is_last else shape[::-1]))
    return ops.reshape(node.op(rows, axes=(int(is_last),)), node.result.shape)


def scan_along_rows(graph: Graph) -> Graph:
    """IREE gives every thread of a workgroup the whole of a scan along any axis but the last."""
    return rewrite(graph, _along_last_axis)


@on(prims.cumsum)
def _along_last_axis(node: Node) -> Replacement:
    (x,), axis, last = node.operands, node["axis"], node.result.rank - 1
    if axis == last:
        return None
    return ops.move_axis(prims.cumsum(ops.move_axis(x, axis, last), axis=last), last, axis)
