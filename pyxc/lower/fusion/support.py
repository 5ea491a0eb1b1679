"""Which nodes can be part of a fused kernel. The others have templates of their own."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Node, Value
from pyxc.ir.shape_env import assume_less

REDUCTIONS = frozenset({prims.reduce_sum, prims.reduce_max, prims.reduce_min})

_OTHERS = frozenset(
    {prims.iota, prims.matmul, prims.packed_matmul, prims.read_box, prims.dimension, *REDUCTIONS}
)
# Each element of a fused concatenation reads from every part.
_MAX_FUSED_PARTS = 4
_PATTERN_BYTES = 4


def can_fuse(node: Node) -> bool:
    op = node.op
    if any(each.dtype.is_complex or each.type.is_empty for each in node.operands + node.results):
        return False
    if op is prims.constant:
        return node.result.size == 1
    # These read at a clamped index, so the axis must not be empty.
    if op is prims.gather:
        return has_elements(node.operands[0], 0)
    if op is prims.pad:
        axes = range(node.result.rank)
        is_safe = all(has_elements(node.operands[0], axis) for axis in axes if _pads(node, axis))
        return is_safe and not any(node["between"])
    if op is prims.concatenate:
        is_short = len(node.operands) <= _MAX_FUSED_PARTS
        return is_short and all(has_elements(each, node["axis"]) for each in node.operands)
    return op.is_elementwise or op.is_layout or op in _OTHERS


def fill_pattern(value: Value) -> bytes | None:
    """The bytes that IREE can repeat to fill it without a kernel, of which it takes up to four."""
    number = ops.splat_of(value)
    if number is None:
        return None
    pattern = (whole := number.tobytes())[:_PATTERN_BYTES]
    return pattern if pattern * (len(whole) // len(pattern)) == whole else None


def has_elements(x: Value, axis: int) -> bool:
    return assume_less(0, x.shape[axis])


def _pads(pad: Node, axis: int) -> bool:
    return pad.result.shape[axis] != pad.operands[0].shape[axis]
