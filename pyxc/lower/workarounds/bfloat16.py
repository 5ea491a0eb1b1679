"""Keeping the rounding that a conversion to bf16 asks for."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library import floats
from pyxc.ir.rewrite import Replacement, on, rewrite

_MOVES = (prims.reshape, prims.transpose, prims.broadcast, prims.slice_)


def keep_bf16_rounding(graph: Graph) -> Graph:
    """IREE cancels a conversion to bf16 against the conversion back, so that nothing rounds."""
    return rewrite(graph, _widen_through_bits)


@on(prims.convert)
def _widen_through_bits(node: Node) -> Replacement:
    (x,) = node.operands
    if x.dtype is not DType.bf16 or not _was_just_converted(x):
        return None
    wide = prims.bitcast(ops.convert(floats.bits_of(x), DType.i32) << 16, dtype=DType.f32)
    return ops.convert(wide, node["dtype"])


def _was_just_converted(x: Value) -> bool:
    while x.node and x.node.op in _MOVES:
        x = x.node.operands[0]
    return x.made_by(prims.convert) is not None
