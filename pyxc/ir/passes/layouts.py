"""Folding of layout ops and conversions.

Broadcasts sink below the other ops, which then work on fewer elements. Since every chain is folded
as it grows, a rule's replacement meets only a few more rules, however long the chain was.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite


def fold_layouts(graph: Graph) -> Graph:
    """Merges chains of reshape, transpose, broadcast, slice, reverse and convert."""
    return rewrite(
        graph,
        *LAYOUT_RULES,
        _merge_slices,
        _merge_reverses,
        _skip_exact_convert,
        _reshape_before_broadcast,
        _slice_before_broadcast,
        _convert_before_broadcast,
        repeat=True,
    )


def fold_matmul_transposes(graph: Graph) -> Graph:
    """Lets a matmul read an operand transposed, in place of a transposed copy."""
    return rewrite(graph, _absorb_transposes)


@on(prims.reshape)
def _merge_reshapes(node: Node) -> Replacement:
    (x,) = node.operands
    if inner := x.made_by(prims.reshape):
        return ops.reshape(inner.operands[0], node["shape"])
    return x if x.shape == node["shape"] else None


@on(prims.transpose)
def _merge_transposes(node: Node) -> Replacement:
    (x,) = node.operands
    if inner := x.made_by(prims.transpose):
        return ops.transpose(inner.operands[0], (inner["order"][axis] for axis in node["order"]))
    return x if node["order"] == tuple(range(x.rank)) else None


@on(prims.broadcast)
def _merge_broadcasts(node: Node) -> Replacement:
    (x,) = node.operands
    if inner := x.made_by(prims.broadcast):
        axes = (node["axes"][axis] for axis in inner["axes"])
        return ops.broadcast(inner.operands[0], node["shape"], axes)
    return x if x.shape == node["shape"] else None


@on(prims.transpose)
def _transpose_before_broadcast(node: Node) -> Replacement:
    inner = node.operands[0].made_by(prims.broadcast)
    if inner is None:
        return None
    places = [node["order"].index(axis) for axis in inner["axes"]]
    small = ops.transpose(inner.operands[0], ops.inverse_order(places))
    return ops.broadcast(small, node.result.shape, sorted(places))


LAYOUT_RULES = (_merge_reshapes, _merge_transposes, _merge_broadcasts, _transpose_before_broadcast)


@on(prims.slice_)
def _merge_slices(node: Node) -> Replacement:
    inner = node.operands[0].made_by(prims.slice_)
    if inner is None or node.result.type.is_empty:
        return None
    starts = zip(inner["start"], inner["step"], node["start"], strict=True)
    steps = zip(inner["step"], node["step"], node["shape"], strict=True)
    start = (first + by * offset for first, by, offset in starts)
    step = (1 if count == 1 else a * b for a, b, count in steps)
    return ops.slice_box(inner.operands[0], start, node["shape"], step)


@on(prims.reverse)
def _merge_reverses(node: Node) -> Replacement:
    inner = node.operands[0].made_by(prims.reverse)
    if inner is None:
        return None
    axes = tuple(sorted(set(inner["axes"]) ^ set(node["axes"])))
    return prims.reverse(inner.operands[0], axes=axes) if axes else inner.operands[0]


@on(prims.convert)
def _skip_exact_convert(node: Node) -> Replacement:
    (x,) = node.operands
    inner = x.made_by(prims.convert)
    if inner and _holds_every_value(x.dtype, inner.operands[0].dtype):
        return ops.convert(inner.operands[0], node["dtype"])
    return None


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if wide.is_complex or narrow.is_complex:
        return False
    if narrow.is_float:
        return wide.is_float and wide.bits > narrow.bits
    if wide.is_float:
        return narrow.highest < (1 << wide.significand_bits)
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest


@on(prims.reshape)
def _reshape_before_broadcast(node: Node) -> Replacement:
    """Applies if the reshape leaves whole each axis that the broadcast kept."""
    (x,), shape = node.operands, node["shape"]
    inner = x.made_by(prims.broadcast)
    if inner is None or x.type.is_empty:
        return None

    def place(dims: tuple[Dim, ...], axis: int) -> tuple[Dim, Dim]:
        return product(dims[:axis]), dims[axis]

    new_axes = {place(shape, axis): axis for axis in range(len(shape))}
    kept = [place(x.shape, axis) for axis in inner["axes"]]
    if not all(each in new_axes and each[1] != 1 for each in kept):
        return None
    return ops.broadcast(inner.operands[0], shape, (new_axes[each] for each in kept))


@on(prims.slice_)
def _slice_before_broadcast(node: Node) -> Replacement:
    inner = node.operands[0].made_by(prims.broadcast)
    if inner is None:
        return None
    kept = ([node[name][axis] for axis in inner["axes"]] for name in ("start", "shape", "step"))
    return ops.broadcast(ops.slice_box(inner.operands[0], *kept), node["shape"], inner["axes"])


@on(prims.convert)
def _convert_before_broadcast(node: Node) -> Replacement:
    inner = node.operands[0].made_by(prims.broadcast)
    if inner is None:
        return None
    small = ops.convert(inner.operands[0], node["dtype"])
    return ops.broadcast(small, inner["shape"], inner["axes"])


@on(prims.matmul)
def _absorb_transposes(node: Node) -> Replacement:
    sources = [_before_swap(operand) for operand in node.operands]
    if sources == list(node.operands):
        return None
    flags = {
        name: True
        for name, old, new in zip(
            ("transpose_x", "transpose_y"), node.operands, sources, strict=True
        )
        if node.attributes.get(name, False) != (new is not old)
    }
    return prims.matmul(*sources, **flags, **prims.precision_of(node))


def _before_swap(x: Value) -> Value:
    """The value whose last two axes were swapped to give `x`; or `x`, if there is none."""
    moved = x.made_by(prims.transpose)
    swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return moved.operands[0] if moved and moved["order"] == swap else x
