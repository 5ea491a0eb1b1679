"""The order of the passes, from a recorded graph to StableHLO.

The device and `pyxc-opt` both run these. torch and IREE are imported only once they are needed.
"""

from collections.abc import Iterable

from pyxc.ir import passes
from pyxc.ir.collector import collector_paused
from pyxc.ir.graph import ForeignOp, Graph
from pyxc.ir.rewrite import Pass
from pyxc.ir.verifier import verify
from pyxc.lower import targets


def lower_aten(graph: Graph) -> Graph:
    """Replaces each recorded ATen call and storage access by primitives."""
    if not any(isinstance(node.op, ForeignOp) for node in graph.walk()):
        return graph
    from pyxc.lower import aten

    return aten.lower_aten(graph)


# Each pass uncovers work for those after it; docs/passes.md gives the reasons for this order.
_CLEAN_UP: tuple[Pass, ...] = (
    passes.eliminate_dead_code,
    passes.fold_constants,
    passes.canonicalize,
    passes.fold_layouts,
    passes.eliminate_common_subexpressions,
    passes.forward_writes,
    passes.remove_index_clamps,
    passes.simplify,
    passes.fold_layouts,
    passes.fold_matmul_transposes,
    passes.eliminate_common_subexpressions,
    passes.eliminate_dead_code,
    passes.drop_overwritten_writes,
    passes.eliminate_dead_code,
)

# Lowers to primitives, and optimizes them for no target in particular.
OPTIMIZE: tuple[Pass, ...] = (
    lower_aten,
    passes.inline_calls,
    passes.split_complex,
    passes.remove_empty_tensors,
    *_CLEAN_UP,
    passes.hoist_parameter_work,
)


def passes_for(target: str | None, last_resort: bool = False) -> tuple[Pass, ...]:
    """What an optimized graph needs before it is emitted for a target, or else in portable form."""
    forms, fusion, extra = (
        (targets.PORTABLE, (), ()) if target is None else targets.REWRITES[target]
    )
    fusion += extra if last_resort else ()
    first = (passes.inline_calls, passes.split_complex, passes.report_checks)
    return (*first, *forms, *_CLEAN_UP, *fusion, passes.hoist_parameter_work)


@collector_paused()
def run_passes(graph: Graph, pipeline: Iterable[Pass]) -> Graph:
    for transform in pipeline:
        graph = transform(graph)
    verify(graph)
    return graph


def optimize(recorded: Graph) -> Graph:
    return run_passes(recorded, OPTIMIZE)


def portable_stablehlo(optimized: Graph) -> str:
    from pyxc.lower.stablehlo import emit_portable

    return emit_portable(run_passes(optimized, passes_for(None)))


def iree_stablehlo(optimized: Graph, target: str, last_resort: bool = False) -> str:
    from pyxc.lower.stablehlo import emit_for_iree

    return emit_for_iree(run_passes(optimized, passes_for(target, last_resort)), target)
