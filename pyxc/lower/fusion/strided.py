"""Wraps an op whose template reads through strides, so that no layout op before it copies."""

from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import Shape, TensorType, static
from pyxc.lower.fusion import expressions, selections
from pyxc.lower.fusion.access import Access
from pyxc.lower.fusion.materializer import Materializer
from pyxc.lower.machines import Machine

STRIDED = frozenset({prims.chained_matmul, prims.recurrence})


def are_few(machine: Machine, query: Value) -> bool:
    """Whether the CPU's kernel for decoding takes attention with these queries."""
    count = query.shape[-2]
    return not machine.gpu and isinstance(count, int) and count <= machine.max_decoding_queries


def is_decoding(machine: Machine, chain: Node) -> bool:
    is_attention = (
        "softmax" in chain.attributes and chain["dots"] == len(chain["body"].outputs) == 1
    )
    return (
        is_attention
        and chain.attributes.get("triangle") != "upper"
        and are_few(machine, chain.operands[0])
    )


def reads_halves(machine: Machine, node: Node) -> bool:
    """Whether its kernel widens factors in half precision as it reads them."""
    is_chain = node.op is prims.chained_matmul
    return bool(
        machine.gpu or (is_chain and ("ranged" in node.attributes or is_decoding(machine, node)))
    )


def strided_kernel(memory: Materializer, node: Node, operands: list[Value]) -> Node:
    """Its operands are the buffers that the expressions of the node's operands read."""
    op, shapes = node.op, [each.shape for each in node.operands]
    assert isinstance(op, Primitive)
    if op is prims.recurrence:
        operands[1], shapes[1] = _packed_weights(memory, operands[1], shapes[1], shapes[0][0])
    places = range(len(shapes))
    is_chain = op is prims.chained_matmul and reads_halves(memory.schedule.machine, node)
    factors = {*places[: 2 * node["dots"]], *places[-node["values"] :]} if is_chain else set()
    stored = [
        memory.narrow(x, shape, memory.strided) if at in factors else memory.strided(x, shape)
        for at, (x, shape) in enumerate(zip(operands, shapes, strict=True))
    ]
    views = [expressions.views_of(each)[0] for each in stored]
    buffers = list(dict.fromkeys(view.operands[0] for view in views))

    def body(*inputs: Value) -> list[Value]:
        loads = (
            expressions.load(inputs[buffers.index(v.operands[0])], Access.of(v)) for v in views
        )
        shaped = [
            prims.reshape(ops.convert(x, given.dtype), shape=shape)
            for x, given, shape in zip(loads, operands, shapes, strict=True)
        ]
        return list(op.apply(*shaped, **node.attributes))

    traced = trace(body, *(each.type for each in buffers))
    return Node(prims.strided, buffers, {"body": traced}, node.result_types)


class Tile(NamedTuple):
    rows_in_task: int
    rows: int
    columns: int


def recurrence_tile(machine: Machine, batch: Dim) -> Tile:
    """Each task reads all the weights at every step, so it takes up to two tiles of rows."""
    if machine.gpu:
        # Its kernel chooses its own rows. Neighbouring threads read a panel's neighbouring columns.
        return Tile(1, 1, machine.max_threads // 4)
    count, most = max(1, estimate(batch)), machine.tile_rows
    tasks = max(-(-count // (2 * most)), min(count, 2))
    rows = -(-count // tasks)
    tiles = -(-rows // most)
    height = -(-rows // tiles)
    # A short tile is wider, so that it has enough independent sums to hide their latency.
    return Tile(tiles * height, height, machine.tile_columns << (most // height).bit_length() - 1)


def _packed_weights(
    memory: Materializer, weights: Value, shape: Shape, batch: Dim
) -> tuple[Value, Shape]:
    """A view of a copy in which each panel of each product is contiguous, and its padded shape."""
    factors, width, count, given = map(static, shape)
    columns = recurrence_tile(memory.schedule.machine, batch).columns
    k, panels, zero = (
        factors * width,
        -(-given // columns),
        ops.full(TensorType(weights.dtype, (1,)), 0),
    )
    padded = selections.padded(memory, weights, zero, [k, count, given], 2, 0, -given % columns)
    split, order = [k, count, panels, columns], [2, 1, 0, 3]
    packed = memory.contiguous(expressions.transposed(memory.split(padded, split), split, order))
    view = expressions.transposed(packed, [split[axis] for axis in order], order)
    return view, (factors, width, count, panels * columns)
