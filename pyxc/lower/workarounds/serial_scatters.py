"""A scatter that many threads share. IREE gives all of one to a single thread."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library.counting import repeat
from pyxc.ir.primitive import PRIMITIVES
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.shape_env import assume_less
from pyxc.lower.legalize.scans import running_totals

_MAX_FOR_ONE_THREAD = 4096
_INDEX_BITS = 31


def scatter_by_sorting(graph: Graph) -> Graph:
    """Sorts a large scatter's updates by row and totals each run, and each row gathers its own."""
    return rewrite(graph, _as_gather)


@on(prims.scatter)
def _as_gather(node: Node) -> Replacement:
    table, rows, updates = node.operands
    # One row is better as a `select`.
    if rows.size == 1 or assume_less(updates.size, _MAX_FOR_ONE_THREAD):
        return None
    combine = PRIMITIVES[node.attributes.get("combine", "add")]
    numbers = prims.iota(size=rows.size, dtype=DType.i64)
    rows, order = prims.sort.apply(ops.convert(rows, DType.i64), numbers, axis=0, descending=False)
    updates = prims.barrier(prims.gather(updates, order))
    if node["accumulate"]:
        updates = running_totals(updates, combine, rows)
    own = prims.iota(size=table.shape[0], dtype=DType.i64)
    last = _count_up_to(rows, own) - 1
    is_updated = (last >= 0) & ops.equal(prims.gather(rows, ops.maximum(last, 0)), own)
    new = prims.gather(updates, ops.maximum(last, 0))
    new = combine(table, new) if node["accumulate"] else new
    return ops.where(ops.broadcast(prims.barrier(is_updated), table.shape, [0]), new, table)


def _count_up_to(ordered: Value, limits: Value) -> Value:
    """For each limit, how many of the sorted numbers are not above it, by bisection."""
    length = ordered.size

    def advance(step: Value, counts: Value, ordered: Value, limits: Value) -> Value:
        more, last = counts + step, ops.scalar(length, DType.i64)
        probed = prims.gather(ordered, ops.minimum(more, last) - 1)
        return ops.where((more <= last) & (probed <= limits), more, counts)

    def iteration(number: Value, *tensors: Value) -> list[Value]:
        return [advance(ops.scalar(1 << (_INDEX_BITS - 1), DType.i64) >> number, *tensors)]

    counts = ops.full(limits.type, 0)
    if not isinstance(length, int):
        # Unrolled for every bit that a size may have, this would take minutes to compile.
        return repeat(_INDEX_BITS, iteration, [counts], [ordered, limits])[0]
    for bit in reversed(range(length.bit_length())):
        # The step is hidden, so that every iteration is the same kernel.
        step = prims.barrier(ops.scalar(1 << bit, DType.i64))
        counts = prims.barrier(advance(step, counts, ordered, limits))
    return counts
