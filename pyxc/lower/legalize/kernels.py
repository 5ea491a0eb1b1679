"""Rewrites the ops that neither fusion nor a kernel template supports into ones that they do."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower import machines
from pyxc.lower.fusion.support import can_fuse


def legalize_for_kernels(graph: Graph, machine: machines.Machine = machines.DEFAULT) -> Graph:
    """Splits interior pads and long concatenations, and makes reduced axes adjacent."""
    # Each part of a concatenation is a buffer, and a kernel takes a limited number of those.
    most = machine.max_buffers * 3 // 4

    @on(prims.concatenate)
    def long_concatenation(node: Node) -> Replacement:
        parts, axis = node.operands, node["axis"]
        if len(parts) <= most:
            return None
        firsts = range(0, len(parts), most)
        return ops.concatenate([ops.concatenate(parts[n : n + most], axis) for n in firsts], axis)

    graph = rewrite(graph, _gather_from_empty, _reduce_apart)
    return rewrite(graph, _interior_pad, _pad_of_empty, long_concatenation, repeat=True)


@on(prims.pad)
def _interior_pad(node: Node) -> Replacement:
    """Gives each element an axis of its own, and pads that."""
    if not any(node["between"]) or node.operands[0].type.is_empty:
        return None
    (x, fill), high = node.operands, list(node["high"])
    for axis, gap in enumerate(node["between"]):
        if gap:
            x = ops.pad_end(ops.unsqueeze(x, axis + 1), axis + 1, gap, fill)
            x = ops.flatten(x, axis, axis + 2)
            if isinstance(high[axis], int) and high[axis] >= gap:
                high[axis] -= gap
            else:
                x = ops.narrow(x, axis, 0, x.shape[axis] - gap)
    return ops.pad(x, fill, node["low"], high)


@on(prims.pad)
def _pad_of_empty(node: Node) -> Replacement:
    if can_fuse(node) or any(node["between"]):
        return None
    x, fill = node.operands
    for axis, (low, high) in enumerate(zip(node["low"], node["high"], strict=True)):
        x = _bordered(x, fill, axis, low, high)
    return x


def _bordered(x: Value, fill: Value, axis: int, low: Dim, high: Dim) -> Value:
    def border(count: Dim) -> list[Value]:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [] if count == 0 else [ops.broadcast_to(fill, shape)]

    return ops.concatenate([*border(low), x, *border(high)], axis)


@on(prims.gather)
def _gather_from_empty(node: Node) -> Replacement:
    """Adds a row of zeros for the clamped index to read, since a size such as `n - 1` may be 0."""
    table, rows = node.operands
    if can_fuse(node):
        return None
    last = ops.maximum(ops.scalar(table.shape[0] - 1, rows.dtype), 0)
    padded = _bordered(table, ops.scalar(0, table.dtype), 0, 0, 1)
    return prims.gather(padded, ops.minimum(ops.maximum(rows, 0), last))


@on(prims.reduce)
def _reduce_apart(node: Node) -> Replacement:
    axes, count = sorted(node["axes"]), len(node.results)
    if not axes or axes[-1] - axes[0] < len(axes):
        return None
    kept = ops.other_axes(node.operands[0].rank, axes)
    moved = [ops.transpose(each, (*kept, *axes)) for each in node.operands[:count]]
    last = tuple(range(len(kept), moved[0].rank))
    return prims.reduce.apply(*moved, *node.operands[count:], axes=last, body=node["body"])
