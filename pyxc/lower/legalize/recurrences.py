"""Turns a `recurrence` into a `while`, unless it can be one kernel."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dims import ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library.loops import for_each
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.shape_env import assume_less
from pyxc.ir.types import static
from pyxc.lower import machines
from pyxc.lower.legalize import bodies


def expand_recurrences(graph: Graph) -> Graph:
    """Writes each recurrent layer as a loop that computes one step and appends it."""
    return rewrite(graph, _as_loop)


def prepare_recurrences(graph: Graph, machine: machines.Machine = machines.DEFAULT) -> Graph:
    """Keeps the recurrent layers that the template supports, and expands the others."""

    @on(prims.recurrence)
    def for_kernel(node: Node) -> Replacement:
        body = bodies.for_kernel(node["body"])
        is_plain = node.operands[1].type.is_static and not any(
            x.type.is_empty for x in node.operands
        )
        if body is None or not is_plain or not _fits(node, machine):
            return _as_loop(node)
        return prims.recurrence(*node.operands, body=body)

    return rewrite(graph, for_kernel)


def _fits(node: Node, machine: machines.Machine) -> bool:
    """A GPU keeps two states of a row in shared memory, and its driver may limit loops."""
    if machine.gpu is None:
        return True
    steps, _, parts, width = node.result.shape
    has_room = (
        2 * static(parts * width) * node.result.dtype.bits // 8 <= machine.shared_memory_bytes
    )
    k = static(node.operands[1].shape[0] * width)
    in_step = ceil_divide(width, machine.max_threads) * (k // math.gcd(k, machine.max_unroll) + 4)
    most = machine.gpu.max_iterations
    has_buffers = len(node.operands) < machine.max_buffers
    return has_room and has_buffers and (most is None or assume_less(steps * in_step, most))


@on(prims.recurrence)
def _as_loop(node: Node) -> Replacement:
    initial, weights, *sequences = node.operands
    (batch, _, width), (factors, _, count, _) = initial.shape, weights.shape
    matrix = ops.reshape(ops.narrow(weights, 3, 0, width), (factors * width, count * width))

    def parts_of(x: Value) -> list[Value]:
        parts = (ops.narrow(x, 1, at, 1) for at in range(static(x.shape[1])))
        return [ops.reshape(each, (batch, width)) for each in parts]

    def step(time: Value, state: Value, history: Value) -> list[Value]:
        zero = ops.scalar(0, DType.i64)
        products = prims.matmul(ops.flatten(ops.narrow(state, 1, 0, factors), 1), matrix)
        now = (prims.read_box(x, time, zero, zero, shape=(1, batch, width)) for x in sequences)
        parts = ops.map_scalars(
            node["body"],
            *parts_of(ops.reshape(products, (batch, count, width))),
            *(ops.reshape(each, (batch, width)) for each in now),
            *parts_of(state),
        )
        state = ops.concatenate([ops.unsqueeze(each, 1) for each in parts], 1)
        return [state, prims.write_box(history, ops.unsqueeze(state, 0), time + 1, *[zero] * 3)]

    history = ops.broadcast_to(initial, node.result.shape)
    return for_each(sequences[0].shape[0], step, initial, history)[1]
