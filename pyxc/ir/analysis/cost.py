"""A rough measure of how long a graph takes, and of how much memory it needs."""

from pyxc.ir import prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.graph import Graph, Node

_FREE = (prims.reshape, prims.broadcast, prims.transpose, prims.constant, prims.call, prims.donate)
# About this many multiply-adds in a matmul take as long as one elementwise op.
_MULTIPLY_ADDS_IN_AN_OP = 4
_QUERY_POSITIONS: dict[object, int] = {prims.attention: 0, prims.attention_gradient: 3}


def cost_of(graph: Graph) -> Dim:
    """The cost, in units of one elementwise op on one element. A loop's body counts once."""
    return sum(_cost(node) for node in graph.walk() if node.op not in _FREE)


def large_temporaries(graph: Graph) -> list[Dim]:
    """The byte sizes of values that must be materialized, and may far exceed their operands."""
    sizes: set[Dim] = set()
    for node in graph.walk():
        if node.op in _QUERY_POSITIONS:
            # The scores, and their exponentials.
            sizes.add(2 * _score_count(node) * (node.operands[0].dtype.bits // 8))
        elif node.op is prims.matmul:
            sizes.add(node.result.size * (node.result.dtype.bits // 8))
    return list(sizes)


def _score_count(attention: Node) -> Dim:
    query, key, *_ = attention.operands[_QUERY_POSITIONS.get(attention.op, 0) :]
    return product(query.shape[:-1]) * key.shape[-2]


def _cost(node: Node) -> Dim:
    if node.op is prims.matmul:
        x, y = node.operands
        k = x.shape[-2 if node.attributes.get("transpose_x") else -1]
        return y.size + node.result.size * k // _MULTIPLY_ADDS_IN_AN_OP
    if node.op is prims.packed_matmul:
        x, words = node.operands[:2]
        return words.size + node.result.size * x.shape[1] // _MULTIPLY_ADDS_IN_AN_OP
    if node.op is prims.convolution:
        return node.result.size * product(node.operands[1].shape[1:]) // _MULTIPLY_ADDS_IN_AN_OP
    if node.op is prims.filter_gradient:
        return node.operands[1].size * product(node.result.shape[1:]) // _MULTIPLY_ADDS_IN_AN_OP
    if node.op in _QUERY_POSITIONS or node.op is prims.chained_matmul:
        return _score_count(node) * node.operands[0].shape[-1]
    if node.op is prims.recurrence:
        steps = product(node.result.shape[:2])
        return steps * node.operands[1].size // _MULTIPLY_ADDS_IN_AN_OP + node.result.size
    if node.op in prims.WRITES:
        return node.operands[1 + (node.op is prims.scatter)].size
    is_reduction = isinstance(node.op, prims.Reduction) or node.op in (prims.reduce, prims.top_k)
    return sum(each.size for each in (node.operands if is_reduction else node.results))
