"""Keeping each thread's loop short.

IREE gives a whole reduction, scan or sort to one thread. That is slow, and Mesa's software
driver silently ends a thread's loops after 65,535 iterations.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, ceil_divide, product
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.shape_env import assume_less
from pyxc.lower.legalize import scans, sorting
from pyxc.lower.legalize.chunks import in_chunks, k_of, never_zero, split_k

_MAX_REDUCTION_LENGTH = 1024
_MAX_K = 8192
_MAX_SCAN_LENGTH = 4096
_MAX_SORT_LENGTH = 32


def shorten_loops(graph: Graph) -> Graph:
    """Splits long reductions, matmuls, scans and sorts into stages."""
    graph = rewrite(graph, _matmul_in_stages, _scan_in_stages, _sort_in_stages)
    return rewrite(graph, _reduction_in_stages)


def _fits(length: Dim, most: int) -> bool:
    return assume_less(length, most + 1)


def _chunk_count(length: Dim, most: int) -> Dim:
    """One that needs no padding, if a fair one does."""
    least = ceil_divide(never_zero(length), most)
    if isinstance(length, int) and isinstance(least, int):
        return next((count for count in range(least, 8 * least) if length % count == 0), least)
    return least


@on(prims.reduce_sum, prims.reduce_max, prims.reduce_min, prims.reduce)
def _reduction_in_stages(node: Node) -> Replacement:
    op, axes, count = node.op, node["axes"], len(node.results)
    assert isinstance(op, Primitive)
    tensors, identities = node.operands[:count], node.operands[count:]
    if _fits(product(tensors[0].shape[axis] for axis in axes), _MAX_REDUCTION_LENGTH):
        return None
    fills = [op.identity(tensors[0].dtype)] if isinstance(op, prims.Reduction) else identities
    kept = ops.other_axes(tensors[0].rank, axes)
    # The reduced axes come first, so that neighbouring threads read neighbouring elements.
    parts = [ops.flatten(ops.transpose(x, (*sorted(axes), *kept)), 0, len(axes)) for x in tensors]

    def along(axis: int) -> list[Value]:
        return list(op.apply(*parts, *identities, **{**node.attributes, "axes": (axis,)}))

    while True:
        chunks = _chunk_count(parts[0].shape[0], _MAX_REDUCTION_LENGTH)
        parts = [in_chunks(x, 0, chunks, fill) for x, fill in zip(parts, fills, strict=True)]
        parts = list(map(prims.barrier, along(1)))
        if not isinstance(chunks, int) or chunks <= _MAX_REDUCTION_LENGTH:
            return along(0)


@on(prims.matmul)
def _matmul_in_stages(node: Node) -> Replacement:
    if _fits(depth := k_of(node), _MAX_K):
        return None
    return split_k(node, _chunk_count(depth, _MAX_K))


@on(prims.scan, prims.cumsum)
def _scan_in_stages(node: Node) -> Replacement:
    # IREE cannot compile a scan whose body holds constants.
    is_plain = node.op is prims.cumsum and _fits(node.result.shape[node["axis"]], _MAX_SCAN_LENGTH)
    return None if is_plain else scans.doubled(node)


@on(prims.sort)
def _sort_in_stages(node: Node) -> Replacement:
    return (
        None
        if _fits(node.operands[0].shape[node["axis"]], _MAX_SORT_LENGTH)
        else sorting.as_network(node)
    )
