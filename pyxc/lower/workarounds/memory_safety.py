"""Rewrites that keep IREE's reads and writes inside the memory that they are meant for."""

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.passes.editing import splice
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.ir.shape_env import assume_less
from pyxc.lower.workarounds.shared_writes import WRITES, is_filled_afresh


def guard_indices(graph: Graph) -> Graph:
    """IREE checks no index: a gather or a scatter out of range leaves its buffer."""
    return rewrite(graph, _clamp_gather, _divert_scatter)


def protect_updated_operands(graph: Graph) -> Graph:
    """IREE updates an operand in place even if it is the caller's buffer, so it gets a copy."""
    read: set[Value] = set()

    def update_a_copy(node: Node) -> Replacement:
        if node.op is not prims.write_box:
            read.update(node.operands)
            return None
        old, update, *starts = node.operands
        if ops.splat_of(old) is None and not old.made_by(prims.write_box):
            return prims.write_box(_copy(old), update, *starts)
        # The update may come from the very memory that it is about to overwrite.
        return prims.write_box(old, prims.barrier(_copy(update)), *starts) if old in read else None

    return rewrite(graph, update_a_copy)


def protect_generated_operands(graph: Graph) -> Graph:
    """Updates in place share an operand that is computed from no tensor, such as zeros or a range.

    IREE gives each update a copy by computing the operand again, and then merges the equal
    computations. One that reads a tensor, even a flag, it really copies.
    """
    generated: set[Value] = set()

    def update_a_copy(node: Node) -> Replacement:
        is_opaque = node.op is prims.barrier and not node.result.rank
        if generated.issuperset(node.operands) and not is_opaque:
            generated.update(node.results)
        if node.op not in WRITES or node.operands[0] not in generated:
            return None
        old, *others = node.operands
        if is_filled_afresh(old):
            return None
        if (fill := ops.splat_of(old)) is None:
            own = _copy(old)
        else:
            own = ops.broadcast_to(prims.barrier(prims.constant(value=fill)), old.shape)
        assert isinstance(node.op, Primitive)
        return node.op(own, *others, **node.attributes)

    return rewrite(graph, update_a_copy)


def isolate_region_results(graph: Graph) -> Graph:
    """IREE takes a symbolic offset that leaves a loop or a branch to be 0.

    Its range analysis gives up on the offset, and then trusts the other paths. A barrier's result
    is a buffer of its own, whose offset really is 0.
    """
    return rewrite(graph, _hide_region_results)


@on(prims.while_, prims.if_)
def _hide_region_results(node: Node) -> Replacement:
    regions = node.regions.values()
    values = [*node.operands, *(x for each in regions for n in each.walk() for x in n.results)]
    if all(each.type.is_static for each in values):
        return None

    def hidden(region: Graph) -> Graph:
        return trace(lambda *x: list(map(prims.barrier, splice(region, x))), *region.input_types)

    assert isinstance(node.op, Primitive)
    changed = {name: hidden(each) for name, each in node.regions.items() if name != "condition"}
    return node.op.apply(*node.operands, **{**node.attributes, **changed})


@on(prims.gather)
def _clamp_gather(node: Node) -> Replacement:
    table, rows = node.operands
    last = ops.scalar(table.shape[0] - 1, rows.dtype)
    if not assume_less(0, table.shape[0]):
        # A size such as `n - 1` may be 0, and then the clamp needs a row of zeros to land on.
        table, last = ops.pad_end(table, 0, 1), ops.maximum(last, 0)
    return prims.gather(table, ops.minimum(ops.maximum(rows, 0), last))


@on(prims.scatter)
def _divert_scatter(node: Node) -> Replacement:
    """Sends each update that is out of range to a spare row, which is then cut off."""
    table, rows, updates = node.operands
    spare = ops.scalar(table.shape[0], rows.dtype)
    rows = ops.where((rows >= 0) & (rows < spare), rows, spare)
    # IREE's scatter takes windows of one axis at most.
    padded = ops.pad_end(ops.flatten(table, 1), 0, 1)
    result = prims.scatter(padded, rows, ops.flatten(updates, 1), **node.attributes)
    return ops.reshape(ops.narrow(result, 0, 0, table.shape[0]), table.shape)


def _copy(x: Value) -> Value:
    # Anything that the compiler can see through, it folds back to the same buffer.
    opaque_true = prims.barrier(ops.scalar(True, DType.i1))
    return ops.where(opaque_true, x, 0)
