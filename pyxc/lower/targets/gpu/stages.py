"""Keeping each thread's loop short.

IREE gives a whole reduction, scan or sort to one thread. That is slow, and Mesa's software
driver silently ends a thread's loops after 65,535 turns.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, ceil_divide, product, surely_less
from pyxc.ir.graph import Graph, Node, Operand, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.targets import scans, sorting

_LONGEST_REDUCTION = 1024
_LONGEST_PRODUCT = 8192
_LONGEST_SCAN = 4096
_LONGEST_SORT = 32


def shorten_loops(graph: Graph) -> Graph:
    """Splits long reductions, products, scans and sorts into stages."""
    graph = rewrite(graph, _product_in_stages, _scan_in_stages, _sort_in_stages)
    return rewrite(graph, _reduction_in_stages)


def _fits(length: Dim, most: int) -> bool:
    return surely_less(length, most + 1)


def _in_chunks(x: Value, axis: int, count: Dim, fill: Operand) -> Value:
    """Turns an axis into two, of which the first has this length."""
    size = (x.shape[axis] + count - 1) // count
    padded = ops.pad_end(x, axis, count * size - x.shape[axis], fill)
    return ops.reshape(padded, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


def _chunk_count(length: Dim, most: int) -> Dim:
    """One that needs no padding, if a fair one does."""
    least = ceil_divide(length, most)
    if isinstance(length, int) and isinstance(least, int):
        return next((count for count in range(least, 8 * least) if length % count == 0), least)
    return least


@on(prims.reduce_sum, prims.reduce_max, prims.reduce_min, prims.reduce)
def _reduction_in_stages(node: Node) -> Replacement:
    op, axes, count = node.op, node["axes"], len(node.results)
    assert isinstance(op, Primitive)
    tensors, identities = node.operands[:count], node.operands[count:]
    if _fits(product(tensors[0].shape[axis] for axis in axes), _LONGEST_REDUCTION):
        return None
    fills = [op.identity(tensors[0].dtype)] if isinstance(op, prims.Reduction) else identities
    kept = ops.other_axes(tensors[0].rank, axes)
    # The reduced axes come first, so that neighbouring threads read neighbouring elements.
    parts = [ops.flatten(ops.transpose(x, (*sorted(axes), *kept)), 0, len(axes)) for x in tensors]

    def along(axis: int) -> list[Value]:
        return list(op.apply(*parts, *identities, **{**node.attributes, "axes": (axis,)}))

    while True:
        chunks = _chunk_count(parts[0].shape[0], _LONGEST_REDUCTION)
        parts = [_in_chunks(x, 0, chunks, fill) for x, fill in zip(parts, fills, strict=True)]
        parts = list(map(prims.barrier, along(1)))
        if not isinstance(chunks, int) or chunks <= _LONGEST_REDUCTION:
            return along(0)


@on(prims.matmul)
def _product_in_stages(node: Node) -> Replacement:
    x, y = node.operands
    x = ops.swap_axes(x) if node.attributes.get("transpose_x") else x
    y = ops.swap_axes(y) if node.attributes.get("transpose_y") else y
    if _fits(x.shape[-1], _LONGEST_PRODUCT):
        return None
    count = _chunk_count(x.shape[-1], _LONGEST_PRODUCT)
    factors = ((x, x.rank - 1), (y, y.rank - 2))
    chunked = (ops.move_axis(_in_chunks(each, axis, count, 0), axis, 0) for each, axis in factors)
    return ops.sum_(prims.matmul(*chunked), [0])


@on(prims.scan, prims.cumsum)
def _scan_in_stages(node: Node) -> Replacement:
    # IREE cannot compile a scan whose body holds constants.
    is_plain = node.op is prims.cumsum and _fits(node.result.shape[node["axis"]], _LONGEST_SCAN)
    return None if is_plain else scans.doubled(node)


@on(prims.sort)
def _sort_in_stages(node: Node) -> Replacement:
    return (
        None
        if _fits(node.operands[0].shape[node["axis"]], _LONGEST_SORT)
        else sorting.as_network(node)
    )
