"""Conversions of floats to narrow integers."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite

_NARROW = (DType.u8, DType.i8, DType.i16)


def convert_bytes_through_integers(graph: Graph) -> Graph:
    """IREE saturates a float that does not fit a narrow integer, where PyTorch wraps."""
    return rewrite(graph, _convert_clamped, _convert_through_i64)


@on(prims.convert)
def _convert_through_i64(node: Node) -> Replacement:
    (x,), dtype = node.operands, node["dtype"]
    if x.dtype.is_float and dtype in _NARROW:
        return ops.convert(ops.convert(x, DType.i64), dtype)
    return None


@on(prims.convert)
def _convert_clamped(node: Node) -> Replacement:
    """Quantizing clamps first. 32 bits are then enough, and the sign of a zero does not matter."""
    (x,), dtype = node.operands, node["dtype"]
    upper = x.made_by(prims.min_) if x.dtype is DType.f32 and dtype in _NARROW else None
    lower = upper and upper.operands[0].made_by(prims.max_)
    if not (upper and lower):
        return None
    (x, low), high = lower.operands, upper.operands[1]
    if not all((n := ops.splat_of(each)) is not None and abs(n) < 1 << 30 for each in (low, high)):
        return None
    x = ops.where(x < low, low, x)
    return ops.convert(ops.convert(ops.where(high < x, high, x), DType.i32), dtype)
