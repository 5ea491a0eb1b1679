"""Rewrites around graphs that IREE fails to compile."""

from collections.abc import Iterable

from pyxc.ir import prims
from pyxc.ir.analysis import Dependence, Source
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.workarounds.barriers import finished_first, in_loops_and_branches

_MOVES = (prims.reshape, prims.transpose, prims.broadcast, prims.slice_, prims.reverse)
# The rest of the 32 are left for the results, and for a reduction's other side.
_MAX_FUSED = 20
# The same, of CUDA's 16.
_MAX_FUSED_ON_GPUS = 10
_NOT_AT_LOAD = (prims.if_, prims.scatter, prims.sort)


def isolate_strided_tables(graph: Graph) -> Graph:
    """IREE cannot fuse a slice with gaps into a gather or a reversal that reads it."""
    strided: set[Value] = set()

    def hide_strides(node: Node) -> Replacement:
        if node.op in (prims.gather, prims.reverse) and not strided.isdisjoint(node.operands):
            assert isinstance(node.op, Primitive)
            operands = (prims.barrier(x) if x in strided else x for x in node.operands)
            return node.op(*operands, **node.attributes)
        skips = node.op is prims.slice_ and _has_gaps(node)
        if skips or (_fuses(node) and not strided.isdisjoint(node.operands)):
            strided.add(node.result)
        return None

    return rewrite(graph, hide_strides)


def _has_gaps(cut: Node) -> bool:
    return max(cut["step"], default=1) > 1 or cut["shape"][1:] != cut.operands[0].shape[1:]


def limit_fused_operands(graph: Graph) -> Graph:
    """IREE fuses any number of tensors into one kernel, which cannot load with more than 32."""
    return _fusing_at_most(_MAX_FUSED, graph)


def limit_gpu_operands(graph: Graph) -> Graph:
    """A CUDA kernel cannot load with more than 16 tensors, so GPUs get a lower limit."""
    return _fusing_at_most(_MAX_FUSED_ON_GPUS, graph)


def _fusing_at_most(most: int, graph: Graph) -> Graph:
    sources: dict[Value, set[Value]] = {}

    def read_by(operands: Iterable[Value]) -> set[Value]:
        return set().union(*(sources.get(each, {each}) for each in operands))

    def cut_wide_fusions(node: Node) -> Replacement:
        if not _fuses(node) and node.op not in (prims.constant, prims.iota):
            return None
        assert isinstance(node.op, Primitive)
        if len(read := read_by(node.operands)) <= most:
            sources[node.result] = read
            return None
        operands = [prims.barrier(x) if len(read_by([x])) > 1 else x for x in node.operands]
        result = node.op(*operands, **node.attributes)
        sources[result] = read_by(operands)
        return result

    return rewrite(graph, cut_wide_fusions)


def _fuses(node: Node) -> bool:
    return node.op in _MOVES or (isinstance(node.op, Primitive) and node.op.is_elementwise)


def isolate_dimensions(graph: Graph) -> Graph:
    """IREE never schedules the making of a size's tensor if only a later block reads it."""
    if not any(node.op in (prims.while_, prims.if_) for node in graph.nodes):
        return graph
    return _with_dimensions_hidden(graph)


def _with_dimensions_hidden(graph: Graph) -> Graph:
    hide = on(prims.dimension)(finished_first)
    return rewrite(graph, hide, in_regions=in_loops_and_branches(_with_dimensions_hidden))


def keep_out_of_loading(graph: Graph) -> Graph:
    """IREE cannot compile a branch, a scatter or a sort that runs at load, on weights alone."""
    if not graph.parameters:
        return graph
    sources = Dependence(graph)
    nodes = (node for node in graph.nodes if node.op in _NOT_AT_LOAD)
    at_load = iter([sources[node.results[0]] is not Source.INPUTS for node in nodes])

    @on(*_NOT_AT_LOAD)
    def hide_an_operand(node: Node) -> Replacement:
        if not next(at_load):
            return None
        assert isinstance(node.op, Primitive)
        # A scatter's table is written in place, which a barrier would hide.
        at, operands = int(node.op is prims.scatter), list(node.operands)
        operands[at] = prims.barrier(operands[at])
        return node.op.apply(*operands, **node.attributes)

    return rewrite(graph, hide_an_operand, in_regions=lambda region: region)
