"""Keeps the gathers and scatters of plain StableHLO inside their buffers."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.shape_env import assume_less


def guard_indices(graph: Graph) -> Graph:
    """IREE checks no index: a gather or a scatter out of range leaves its buffer."""
    return rewrite(graph, _clamp_gather, _divert_scatter)


@on(prims.gather)
def _clamp_gather(node: Node) -> Replacement:
    table, rows = node.operands
    last = ops.scalar(table.shape[0] - 1, rows.dtype)
    if not assume_less(0, table.shape[0]):
        # A size such as `n - 1` may be 0, and then the clamp needs a row of zeros to land on.
        table, last = ops.pad_end(table, 0, 1), ops.maximum(last, 0)
    return prims.gather(table, ops.minimum(ops.maximum(rows, 0), last))


@on(prims.scatter)
def _divert_scatter(node: Node) -> Replacement:
    """Sends each update that is out of range to a spare row, which is then cut off."""
    table, rows, updates = node.operands
    spare = ops.scalar(table.shape[0], rows.dtype)
    rows = ops.where((rows >= 0) & (rows < spare), rows, spare)
    # IREE's scatter takes windows of one axis at most.
    padded = ops.pad_end(ops.flatten(table, 1), 0, 1)
    result = prims.scatter(padded, rows, ops.flatten(updates, 1), **node.attributes)
    return ops.reshape(ops.narrow(result, 0, 0, table.shape[0]), table.shape)
