"""Rewrites single-row scatters so that they fuse."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import PRIMITIVES
from pyxc.ir.rewrite import Replacement, on, rewrite


def select_single_rows(graph: Graph) -> Graph:
    """Writes a scatter of one row as a `select`, which fuses. This is the KV-cache append."""
    return rewrite(graph, _one_row_as_select)


@on(prims.scatter)
def _one_row_as_select(node: Node) -> Replacement:
    table, rows, update = node.operands
    if rows.size != 1:
        return None
    is_chosen = ops.equal(
        prims.iota(size=table.shape[0], dtype=DType.i64), ops.convert(rows, DType.i64)
    )
    new = ops.broadcast_to(update, table.shape)
    if node["accumulate"]:
        new = PRIMITIVES[node.attributes.get("combine", "add")](table, new)
    return ops.where(ops.broadcast(is_chosen, table.shape, [0]), new, table)
