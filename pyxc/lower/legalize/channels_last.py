"""Keeping images channels-last from one convolution to the next."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.layouts import LAYOUT_RULES
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.types import Axes


def sink_transposes(graph: Graph) -> Graph:
    """Moves each transpose back to channels-first towards the outputs, until one undoes it."""
    rules = (_past_elementwise, _past_concatenation, _past_reduction, _past_pad)
    return rewrite(graph, *LAYOUT_RULES, *rules, repeat=True)


def _channels_last_source(x: Value) -> tuple[Value, Axes] | None:
    moved = x.made_by(prims.transpose)
    if moved and x.rank > 2 and moved["order"] == (0, x.rank - 1, *range(1, x.rank - 1)):
        return moved.operands[0], moved["order"]
    return None


def _operands_with_channels_last(node: Node) -> list[Value] | None:
    if not any(map(_channels_last_source, node.operands)):
        return None
    operands = [ops.move_axis(operand, 1, -1) for operand in node.operands]
    # Undoing one transpose may uncover another, and following those need never end.
    return None if any(map(_channels_last_source, operands)) else operands


def _past_elementwise(node: Node) -> Replacement:
    if not (isinstance(node.op, Primitive) and node.op.is_elementwise):
        return None
    operands = _operands_with_channels_last(node)
    return ops.move_axis(node.op(*operands, **node.attributes), -1, 1) if operands else None


@on(prims.concatenate)
def _past_concatenation(node: Node) -> Replacement:
    operands = _operands_with_channels_last(node) if node["axis"] == 1 else None
    return ops.move_axis(ops.concatenate(operands, -1), -1, 1) if operands else None


@on(prims.reduce_sum, prims.reduce_max, prims.reduce_min)
def _past_reduction(node: Node) -> Replacement:
    found = _channels_last_source(node.operands[0])
    if found is None:
        return None
    source, order = found
    assert isinstance(node.op, prims.Reduction)
    kept = [order[axis] for axis in ops.other_axes(source.rank, node["axes"])]
    reduced = ops.reduce(node.op, source, (order[axis] for axis in node["axes"]))
    return ops.transpose(reduced, (sorted(kept).index(axis) for axis in kept))


@on(prims.pad)
def _past_pad(node: Node) -> Replacement:
    found = _channels_last_source(node.operands[0])
    if found is None:
        return None
    source, order = found
    amounts = {
        name: tuple(each[axis] for axis in ops.inverse_order(order))
        for name, each in node.attributes.items()
    }
    return ops.transpose(prims.pad(source, node.operands[1], **amounts), order)
