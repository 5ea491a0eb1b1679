"""Canonicalization: one spelling for each computation, so that other passes match fewer."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.passes.boxes import box_of
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite


def canonicalize(graph: Graph) -> Graph:
    """Drops ops that do nothing, and writes the rest in their plainest form."""
    return rewrite(
        graph,
        _drop_identity,
        _drop_op_without_axes,
        _sort_axes,
        _no_step_for_one_element,
        _constant_goes_last,
        _select_without_not,
        _unit_transpose_as_reshape,
        _unit_broadcast_as_reshape,
        _fixed_read_as_slice,
        _whole_write_as_update,
    )


@on(prims.reshape, prims.broadcast, prims.slice_, prims.read_box, prims.pad, prims.convert)
def _drop_identity(node: Node) -> Replacement:
    """These ops change nothing unless they change the type."""
    return node.operands[0] if node.operands[0].type == node.result.type else None


@on(prims.reverse, prims.reduce_max, prims.reduce_min, prims.concatenate)
def _drop_op_without_axes(node: Node) -> Replacement:
    return node.operands[0] if len(node.operands) == 1 and not node.attributes.get("axes") else None


@on(prims.reverse, prims.reduce_sum, prims.reduce_max, prims.reduce_min, prims.reduce)
def _sort_axes(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)
    axes = tuple(sorted(node["axes"]))
    if axes == node["axes"]:
        return None
    return node.op.apply(*node.operands, **{**node.attributes, "axes": axes})


@on(prims.slice_)
def _no_step_for_one_element(node: Node) -> Replacement:
    step = tuple(
        1 if size == 1 else by for size, by in zip(node["shape"], node["step"], strict=True)
    )
    if step == node["step"]:
        return None
    return ops.slice_box(node.operands[0], node["start"], node["shape"], step)


@on(*prims.COMMUTATIVE)
def _constant_goes_last(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)
    x, y = node.operands
    return node.op(y, x) if ops.splat_of(x) is not None and ops.splat_of(y) is None else None


@on(prims.select)
def _select_without_not(node: Node) -> Replacement:
    condition, if_true, if_false = node.operands
    negation = condition.made_by(prims.not_)
    return prims.select(negation.operands[0], if_false, if_true) if negation else None


@on(prims.transpose)
def _unit_transpose_as_reshape(node: Node) -> Replacement:
    """Moving axes of size 1 moves no element."""
    (x,) = node.operands
    longer = [axis for axis in node["order"] if x.shape[axis] != 1]
    return ops.reshape(x, node.result.shape) if longer == sorted(longer) else None


@on(prims.broadcast)
def _unit_broadcast_as_reshape(node: Node) -> Replacement:
    (x,) = node.operands
    # A broadcast scalar is how a splat is written.
    repeats_nothing = x.rank and not x.type.is_empty and x.size == node.result.size
    return ops.reshape(x, node.result.shape) if repeats_nothing else None


@on(prims.read_box)
def _fixed_read_as_slice(node: Node) -> Replacement:
    starts = [span.start for span in box_of(node) if isinstance(span.start, int)]
    if len(starts) < node.result.rank:
        return None
    return ops.slice_box(node.operands[0], starts, node["shape"])


@on(prims.write_box)
def _whole_write_as_update(node: Node) -> Replacement:
    x, update = node.operands[:2]
    return update if update.shape == x.shape else None
