"""Products with a literal zero."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite


def hide_zero_factors(graph: Graph) -> Graph:
    """A Vulkan driver takes `x * 0` and `0 / x` to be 0, even where `x` is NaN."""
    return rewrite(graph, _with_hidden_zero, in_regions=_unless_of_scalars)


def _unless_of_scalars(region: Graph) -> Graph:
    """A reduction's body may hold no barrier."""
    return hide_zero_factors(region) if any(each.rank for each in region.inputs) else region


@on(prims.mul, prims.div)
def _with_hidden_zero(node: Node) -> Replacement:
    assert isinstance(node.op, Primitive)

    def hidden(x: Value) -> Value:
        if (number := ops.splat_of(x)) is None or number != 0:
            return x
        return ops.broadcast_to(prims.barrier(ops.scalar(number, x.dtype)), x.shape)

    operands = tuple(map(hidden, node.operands)) if node.result.dtype.is_float else node.operands
    return None if operands == node.operands else node.op(*operands)
