"""Decomposition of attention."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite


def expand_attention(graph: Graph) -> Graph:
    """Writes attention as two matmuls around a softmax, dividing after the second."""
    return rewrite(graph, _as_matmuls, _gradient_as_matmuls)


def expand_chained_matmuls(graph: Graph) -> Graph:
    """Stores the weights between the matmuls, for which StableHLO has no one op."""
    return rewrite(graph, chain_as_matmuls)


@on(prims.attention)
def _as_matmuls(node: Node) -> Replacement:
    query, key, value, *bias = node.operands
    scores = ops.attention_scores(query, key, next(iter(bias), None), node["scale"], node["causal"])
    return _softmax_matmul(scores, value, is_safe=True)


def _softmax_matmul(
    scores: Value, value: Value, is_safe: bool, factors: Value | None = None
) -> list[Value]:
    peak = ops.reduce(prims.reduce_max, scores, [-1])
    peak = ops.where(ops.equal(peak, peak.dtype.lowest), 0, peak)
    weights = prims.exp(scores - ops.unsqueeze(peak, -1))
    total = ops.sum_(weights, [-1])
    if is_safe:
        total = ops.where(ops.equal(total, 0), 1, total)
    weights = weights if factors is None else weights * factors
    return [prims.matmul(weights, value) / ops.unsqueeze(total, -1), peak + prims.log(total)]


@on(prims.attention_gradient)
def _gradient_as_matmuls(node: Node) -> Replacement:
    (grad, result, log_total, query, key, value, *bias), scale = node.operands, node["scale"]
    scores = ops.attention_scores(query, key, next(iter(bias), None), scale, node["causal"])
    weights = prims.exp(scores - ops.unsqueeze(log_total, -1))
    grad_weights = prims.matmul(grad, ops.swap_axes(value))
    grad_scores = weights * (grad_weights - ops.sum_(grad * result, [-1], keep=True)) * scale
    return [
        prims.matmul(grad_scores, key),
        prims.matmul(ops.swap_axes(grad_scores), query),
        prims.matmul(ops.swap_axes(weights), grad),
    ]


@on(prims.chained_matmul)
def chain_as_matmuls(node: Node) -> Replacement:
    first, values = 2 * node["dots"], node.operands[-node["values"] :]
    pairs = zip(node.operands[:first:2], node.operands[1:first:2], strict=True)
    products = [prims.matmul(x, ops.swap_axes(y)) for x, y in pairs]
    weights = ops.map_scalars(node["body"], *products, *node.operands[first : -len(values)])
    softmax = node.attributes.get("softmax")
    weights, factors = weights[: len(values)], weights[len(values) :]
    if triangle := node.attributes.get("triangle"):
        rows, columns = (ops.iota(products[0].shape, axis) for axis in (-2, -1))
        is_seen = columns <= rows if triangle == "lower" else rows <= columns
        weights = [ops.where(is_seen, x, x.dtype.lowest if softmax else 0) for x in weights]
    if softmax:
        return _softmax_matmul(weights[0], values[0], softmax == "safe", *factors)
    return list(map(prims.matmul, weights, values))
