"""Decomposition of attention."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node
from pyxc.ir.rewrite import Replacement, on, rewrite


def expand_attention(graph: Graph) -> Graph:
    """Writes attention as two matmuls around a softmax, dividing after the second."""
    return rewrite(graph, _as_matmuls)


@on(prims.attention)
def _as_matmuls(node: Node) -> Replacement:
    query, key, value, *bias = node.operands
    scores = ops.attention_scores(query, key, next(iter(bias), None), node["scale"], node["causal"])
    peak = ops.reduce(prims.reduce_max, scores, [-1])
    peak = ops.where(ops.equal(peak, peak.dtype.lowest), 0, peak)
    weights = prims.exp(scores - ops.unsqueeze(peak, -1))
    total = ops.sum_(weights, [-1])
    total = ops.where(ops.equal(total, 0), 1, total)
    return [prims.matmul(weights, value) / ops.unsqueeze(total, -1), peak + prims.log(total)]
