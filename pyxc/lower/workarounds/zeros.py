"""Multiplications by a factor that a driver can see to be zero."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.workarounds.isolation import in_loops_and_branches


def hide_zero_factors(graph: Graph) -> Graph:
    """A Vulkan driver takes `x * 0` and `0 / x` to be 0, even where `x` is NaN."""
    return rewrite(graph, _with_hidden_zero, in_regions=in_loops_and_branches(hide_zero_factors))


@on(prims.mul, prims.div)
def _with_hidden_zero(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)

    def hidden(x: Value) -> Value:
        if (number := ops.splat_of(x)) == 0:
            return ops.broadcast_to(prims.barrier(ops.scalar(number, x.dtype)), x.shape)
        return prims.barrier(x) if _is_zero_by_a_flag(x) else x

    operands = tuple(map(hidden, node.operands)) if node.result.dtype.is_float else node.operands
    return None if operands == node.operands else node.op(*operands)


def _is_zero_by_a_flag(x: Value) -> bool:
    """A driver moves the product into each arm of such a choice."""
    if node := x.made_by(prims.select):
        return any(ops.splat_of(arm) == 0 or _is_zero_by_a_flag(arm) for arm in node.operands[1:])
    if node := x.made_by(prims.convert) or x.made_by(prims.broadcast) or x.made_by(prims.neg):
        return node.operands[0].dtype is DType.i1 or _is_zero_by_a_flag(node.operands[0])
    return False
