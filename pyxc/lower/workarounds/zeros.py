"""Multiplications by a literal zero."""

from pyxc.ir import ops, prims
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
        if (number := ops.splat_of(x)) is None or number != 0:
            return x
        return ops.broadcast_to(prims.barrier(ops.scalar(number, x.dtype)), x.shape)

    operands = tuple(map(hidden, node.operands)) if node.result.dtype.is_float else node.operands
    return None if operands == node.operands else node.op(*operands)
