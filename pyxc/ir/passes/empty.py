"""Removing tensors with no elements, which crash IREE."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, rewrite


def remove_empty_tensors(graph: Graph) -> Graph:
    """Replaces each primitive that reads or makes an empty tensor by what it comes to."""
    return rewrite(graph, _without_empty_tensors)


def _without_empty_tensors(node: Node) -> Replacement:
    op, operands = node.op, node.operands
    if not isinstance(op, Primitive) or not any(v.type.is_empty for v in operands + node.results):
        return None
    if all(result.type.is_empty for result in node.results):
        return [ops.full(result.type, 0) for result in node.results]
    if isinstance(op, prims.Reduction):
        return ops.full(node.result.type, op.identity(node.result.dtype))
    if op is prims.reduce:
        identities = operands[len(node.results) :]
        return [ops.broadcast_to(each, node.results[0].shape) for each in identities]
    if op is prims.concatenate:
        return ops.concatenate([part for part in operands if not part.type.is_empty], node["axis"])
    if op is prims.pad:
        return ops.broadcast_to(operands[1], node.result.shape)
    if op in (prims.scatter, prims.write_box):
        return operands[0]
    if op in (prims.matmul, prims.gather, prims.convolution, prims.filter_gradient):
        return ops.full(node.result.type, 0)
    return None
