"""Keeping a write in place from overtaking the reads of what it overwrites."""

from collections import Counter
from collections.abc import Hashable

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite

WRITES = (prims.write_box, prims.scatter)


def isolate_shared_writes(graph: Graph) -> Graph:
    """IREE may run a write in place before the other reads of its operand, so it gets a copy."""
    verdicts = enumerate(_which_writes_share(graph), start=1)

    @on(*WRITES)
    def write_to_a_copy(node: Node) -> Replacement:
        number, is_shared = next(verdicts)
        if not is_shared:
            return None
        old, *others = node.operands
        # Each copy has a flag of its own, or IREE would merge them.
        opaque_true = prims.barrier(ops.scalar(number, DType.i32)) > 0
        assert isinstance(node.op, Primitive)
        return node.op(ops.where(opaque_true, old, 0), *others, **node.attributes)

    return rewrite(graph, write_to_a_copy, in_regions=isolate_shared_writes)


def _which_writes_share(graph: Graph) -> list[bool]:
    """For each write in order, whether another node may read its operand's memory."""
    memories: dict[Hashable, Value] = {}
    memory = {each: each for each in graph.inputs}
    reads = Counter[Value]()
    for node in graph.nodes:
        operands = tuple(memory[each] for each in node.operands)
        if node.op is prims.reshape:
            memory[node.result] = operands[0]
            continue
        reads.update(operands)
        for at, result in enumerate(node.results):
            # IREE merges equal computations whose shapes differ, so attributes are left out.
            key = node.op, operands, at, result.dtype, result.size
            memory[result] = memories.setdefault(key, result)
    olds = (node.operands[0] for node in graph.nodes if node.op in WRITES)
    return [reads[memory[old]] > 1 and not is_filled_afresh(old) for old in olds]


def is_filled_afresh(x: Value) -> bool:
    """IREE makes such a tensor with no kernel, once for each op that updates it."""
    return x.type.is_static and ops.splat_of(x) is not None
