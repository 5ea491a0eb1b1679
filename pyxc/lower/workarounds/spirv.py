"""Ops that IREE cannot translate to SPIR-V."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.workarounds.isolation import in_loops_and_branches


def round_to_bf16_from_f32(graph: Graph) -> Graph:
    """IREE cannot convert an integer to bf16. PyTorch goes through f32 too."""
    return rewrite(graph, _convert_through_f32)


@on(prims.convert)
def _convert_through_f32(node: Node) -> Replacement:
    (x,) = node.operands
    if node["dtype"] is not DType.bf16 or x.dtype.is_float:
        return None
    return ops.convert(ops.convert(x, DType.f32), DType.bf16)


def materialize_conditions(graph: Graph) -> Graph:
    """SPIR-V 1.3 cannot select between vectors by a scalar, which a broadcast condition becomes."""
    # The values that a kernel would compute once for a whole vector.
    repeated: set[Value] = set()

    def materialize(node: Node) -> Replacement:
        op, operands = node.op, node.operands
        if not isinstance(op, Primitive):
            return None
        if op is prims.select and operands[0] in repeated:
            return op(prims.barrier(operands[0]), *operands[1:])
        is_source = op in (prims.broadcast, prims.iota, prims.constant)
        if is_source or (op.is_elementwise and repeated.issuperset(operands)):
            repeated.update(each for each in node.results if each.rank)
        return None

    return rewrite(graph, materialize, in_regions=in_loops_and_branches(materialize_conditions))
