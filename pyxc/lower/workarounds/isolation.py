"""The blunt rule that makes plain StableHLO safe: isolate each op, and copy before each write.

IREE's fusions and its updates in place have given wrong numbers in many ways. With a barrier on
every side of an op, it has nothing to fuse or to alias, and pyxc need not predict what it would do.
"""

import functools
import itertools

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Pass, Replacement, on, rewrite

# IREE loads a kernel of at most 32 buffers. The rest are left for the results.
_MAX_INPUTS = 10
_SOURCES = (prims.constant, prims.iota)


def copy_before_writes(graph: Graph) -> Graph:
    """IREE updates an operand in place even if the caller or a later op still needs it."""
    numbers = itertools.count(1)

    @on(*prims.WRITES)
    def write_to_a_copy(node: Node) -> Replacement:
        assert isinstance(node.op, Primitive)
        old, *others = node.operands
        # IREE would fold a plain copy away, and merge two equal ones.
        opaque_true = prims.barrier(ops.scalar(next(numbers), DType.i32)) > 0
        return node.op(ops.where(opaque_true, old, 0), *others, **node.attributes)

    return rewrite(graph, write_to_a_copy)


def isolate_ops(graph: Graph) -> Graph:
    """Gives each op a kernel of its own, except that a few elementwise ops may share one.

    An expanded function such as `sin` has a hundred of those, which would take long to compile.
    """
    return _isolated(graph, isolate_ops, _MAX_INPUTS)


def isolate_every_op(graph: Graph) -> Graph:
    """Gives each op a kernel of its own, with no exception. It is the last resort."""
    return _isolated(graph, isolate_every_op, 0)


def _in_loops_and_branches(transform: Pass) -> Pass:
    """The body of a reduction, whose inputs are all scalars, may hold no barrier."""
    return lambda region: transform(region) if any(x.rank for x in region.inputs) else region


def _isolated(graph: Graph, in_regions: Pass, max_inputs: int) -> Graph:
    # The tensors that each result of an elementwise op is computed from, within its kernel.
    inputs: dict[Value, set[Value]] = {}

    @functools.cache
    def hidden(x: Value) -> Value:
        return x if x.made_by(prims.barrier) else prims.barrier(x)

    def inputs_of(*operands: Value) -> set[Value]:
        return set().union(*(inputs.get(each, {each}) for each in operands))

    def isolate(node: Node) -> Replacement:
        op, operands = node.op, node.operands
        if op is prims.barrier or not isinstance(op, Primitive) or op.has_effect:
            return None
        if op in _SOURCES or (op is prims.broadcast and not inputs_of(*operands)):
            inputs[node.result] = set()
            return None
        # IREE leaves out the rounding to bf16 inside a kernel.
        rounds = any(each.dtype is DType.bf16 for each in node.results)
        if not (max_inputs and (op.is_elementwise or op is prims.broadcast)) or rounds:
            return list(map(hidden, op.apply(*map(hidden, operands), **node.attributes)))
        if len(inputs_of(*operands)) > max_inputs:
            operands = tuple(hidden(x) if len(inputs_of(x)) > 1 else x for x in operands)
        result = op(*operands, **node.attributes)
        inputs[result] = inputs_of(*operands)
        return result

    return rewrite(graph, isolate, in_regions=_in_loops_and_branches(in_regions))
