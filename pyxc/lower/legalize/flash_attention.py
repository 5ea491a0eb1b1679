"""Rewrites attention and its gradient as chained matmuls, whose kernel stores no scores."""

import functools

from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library.attention import Attention
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower import machines
from pyxc.lower.fusion.strided import are_few, is_decoding
from pyxc.lower.legalize import bodies
from pyxc.lower.legalize.attention import chain_as_matmuls
from pyxc.lower.legalize.key_ranges import is_cache, key_range
from pyxc.lower.legalize.side_inputs import inline_sides
from pyxc.lower.legalize.softmax_chains import match_softmax_chains
from pyxc.lower.machines import Machine


def chain_attention(graph: Graph, machine: Machine = machines.DEFAULT) -> Graph:
    """Computes attention block by block, in memory that grows linearly with its length."""

    @on(prims.attention, prims.attention_gradient)
    def as_chains(node: Node) -> Replacement:
        is_forward = node.op is prims.attention
        given = node.operands if is_forward else node.operands[3:]
        attention = Attention(
            given[0], given[1], given[2], next(iter(given[3:]), None), **node.attributes
        )
        if not is_forward:
            return (
                attention.backward(*node.operands[:3]) if can_chain(machine, *given[:3]) else None
            )
        if attention.bias is not None and not machine.gpu and is_cache(attention.key):
            return (
                attention.forward(key_range(attention.bias)) if _fit(machine, *given[:3]) else None
            )
        return attention.forward() if _can_attend(machine, *given[:3]) else None

    @on(prims.chained_matmul)
    def for_kernel(node: Node) -> Replacement:
        first, last = 2 * node["dots"], -node["values"]
        factors, values = node.operands[:first], node.operands[last:]
        body, sides = inline_sides(
            node["body"], node.operands[first:last], 2 * node.attributes.get("ranged", 0)
        )
        fits = len({*factors, *sides, *values}) + len(node.results) <= machine.max_buffers
        is_special = node.attributes.get("ranged") or is_decoding(machine, node)
        suits = (_fit if is_special else can_chain)(machine, *factors, *values)
        if not (fits and suits and (ready := bodies.for_kernel(body))):
            return chain_as_matmuls(node)
        attributes = {**node.attributes, "body": ready}
        return prims.chained_matmul.apply(*factors, *sides, *values, **attributes)

    graph = match_softmax_chains(graph, functools.partial(_can_attend, machine))
    return rewrite(rewrite(graph, as_chains), for_kernel)


def can_chain(machine: Machine, query: Value, *others: Value) -> bool:
    """Vectors run along the queries. The scores of very few take no more memory than the keys."""
    is_few = isinstance(count := query.shape[-2], int) and 2 * count <= machine.tile_columns
    return not is_few and _fit(machine, query, *others)


def _can_attend(machine: Machine, query: Value, *others: Value) -> bool:
    return (_fit if are_few(machine, query) else can_chain)(machine, query, *others)


def _fit(machine: Machine, *matrices: Value) -> bool:
    return all(
        each.dtype is DType.f32
        and not each.type.is_empty
        and isinstance(width := each.shape[-1], int)
        and width <= machine.max_head_width
        for each in matrices
    )
