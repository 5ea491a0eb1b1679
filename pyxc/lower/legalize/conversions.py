"""Conversions of floats to narrow integers."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite


def convert_bytes_through_integers(graph: Graph) -> Graph:
    """IREE saturates a float that does not fit a narrow integer, where PyTorch wraps."""
    return rewrite(graph, _convert_through_i64)


@on(prims.convert)
def _convert_through_i64(node: Node) -> Replacement:
    (x,), dtype = node.operands, node["dtype"]
    if x.dtype.is_float and dtype in (DType.u8, DType.i8, DType.i16):
        return ops.convert(ops.convert(x, DType.i64), dtype)
    return None
