"""Keeps a product's factors in half precision up to the product, so that tensor cores get them."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite
from pyxc.lower.fusion.expressions import half_source


def sink_widenings(graph: Graph) -> Graph:
    """Moves a conversion from `f16` or `bf16` to `f32` after layout ops and padding with zeros."""
    return rewrite(graph, _before_widening)


def _before_widening(node: Node) -> Replacement:
    is_zero_pad = node.op is prims.pad and ops.splat_of(node.operands[1]) == 0
    narrow = half_source(node.operands[0]) if node.op.is_layout or is_zero_pad else None
    if narrow is None:
        return None
    assert isinstance(node.op, Primitive)
    zeros = (ops.convert(each, narrow.dtype) for each in node.operands[1:])
    return ops.convert(node.op(narrow, *zeros, **node.attributes), node.result.dtype)
