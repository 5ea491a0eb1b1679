"""Rewrites attention and its gradient as chained matmuls, whose kernel stores no scores."""

import functools
from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower import machines
from pyxc.lower.legalize import bodies
from pyxc.lower.legalize.attention import chain_as_matmuls
from pyxc.lower.legalize.softmax_chains import match_softmax_chains
from pyxc.lower.machines import Machine


def chain_attention(graph: Graph, machine: Machine = machines.DEFAULT) -> Graph:
    """Computes attention block by block, in memory that grows linearly with its length."""

    @on(prims.attention, prims.attention_gradient, prims.chained_matmul)
    def chain(node: Node) -> Replacement:
        if node.op is prims.attention:
            return _forward(node) if can_chain(machine, *node.operands[:3]) else None
        if node.op is prims.attention_gradient:
            return _backward(node) if can_chain(machine, *node.operands[3:6]) else None
        matrices = node.operands[: 2 * node["dots"]] + node.operands[-node["values"] :]
        if not (can_chain(machine, *matrices) and (body := bodies.for_kernel(node["body"]))):
            return chain_as_matmuls(node)
        return prims.chained_matmul.apply(*node.operands, **{**node.attributes, "body": body})

    return rewrite(match_softmax_chains(graph, functools.partial(can_chain, machine)), chain)


def can_chain(machine: Machine, query: Value, *others: Value) -> bool:
    """Vectors run along the queries. The scores of very few take no more memory than the keys."""
    is_few = isinstance(count := query.shape[-2], int) and 2 * count <= machine.tile_columns
    return not is_few and all(
        each.dtype is DType.f32
        and not each.type.is_empty
        and isinstance(width := each.shape[-1], int)
        and width <= machine.max_head_width
        for each in (query, *others)
    )


def _forward(node: Node) -> Sequence[Value]:
    query, key, value, *bias = node.operands

    def score(dot: Value, *bias: Value) -> Value:
        return sum(bias, dot * node["scale"])

    triangle = "lower" if node["causal"] else ""
    return _chained([query, key], bias, [value], score, triangle=triangle, softmax="safe")


def _backward(node: Node) -> Sequence[Value]:
    """One pass owns the queries and one the keys, so no two tasks add to the same element."""
    (grad, result, log_total, query, key, value, *bias), scale = node.operands, node["scale"]
    shape = (*query.shape[:-1], key.shape[-2])
    per_query = (log_total, ops.sum_(grad * result, [-1]))
    sides = [*(ops.broadcast(each, shape, range(each.rank)) for each in per_query), *bias]

    def weights(
        dot: Value, grad: Value, log_total: Value, mean: Value, *bias: Value
    ) -> list[Value]:
        weight = prims.exp(sum(bias, dot * scale) - log_total)
        return [weight * (grad - mean) * scale, weight]

    lower, upper = ("lower", "upper") if node["causal"] else ("", "")
    turned = list(map(ops.swap_axes, sides))
    return [
        *_chained(
            [query, key, grad, value], sides, [key], lambda *x: weights(*x)[0], triangle=lower
        ),
        *_chained([key, query, value, grad], turned, [query, grad], weights, triangle=upper),
    ]


def _chained(
    factors: Sequence[Value],
    sides: Sequence[Value],
    values: Sequence[Value],
    body: Callable[..., Value | Sequence[Value]],
    **options: str,
) -> Sequence[Value]:
    scalars = (each.type.with_shape(()) for each in (*factors[::2], *sides))
    counts = {"dots": len(factors) // 2, "values": len(values)}
    given = {name: each for name, each in options.items() if each}
    return prims.chained_matmul.apply(
        *factors, *sides, *values, **counts, **given, body=trace(body, *scalars)
    )
