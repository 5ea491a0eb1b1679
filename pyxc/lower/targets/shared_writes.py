"""Keeping a write in place from overtaking the reads of what it overwrites."""

from collections import Counter
from collections.abc import Hashable

from pyxc.ir import ops, prims
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite


def isolate_shared_writes(graph: Graph) -> Graph:
    """IREE computes an update in its place, even before others have read what was there."""
    verdicts = iter(_which_writes_share(graph))

    @on(prims.write_box)
    def finish_the_update(node: Node) -> Replacement:
        old, update, *starts = node.operands
        return prims.write_box(old, prims.barrier(update), *starts) if next(verdicts) else None

    return rewrite(graph, finish_the_update, in_regions=isolate_shared_writes)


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
    olds = (node.operands[0] for node in graph.nodes if node.op is prims.write_box)
    return [reads[memory[old]] > 1 and not is_filled_afresh(old) for old in olds]


def is_filled_afresh(x: Value) -> bool:
    """IREE makes such a tensor with no kernel, once for each op that updates it."""
    return x.type.is_static and ops.splat_of(x) is not None
