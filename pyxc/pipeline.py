"""The order of the passes, from a recorded graph to StableHLO."""

from collections.abc import Iterable

from pyxc.ir import passes
from pyxc.ir.graph import Graph
from pyxc.ir.rewrite import Pass
from pyxc.ir.verifier import verify
from pyxc.lower import targets
from pyxc.lower.aten import lower_aten
from pyxc.lower.stablehlo import emit_for_iree, emit_portable

_CLEAN_UP: tuple[Pass, ...] = (
    passes.eliminate_dead_code,
    passes.fold_constants,
    passes.simplify,
    passes.eliminate_common_subexpressions,
    passes.eliminate_dead_code,
)


def run_passes(graph: Graph, pipeline: Iterable[Pass]) -> Graph:
    for transform in pipeline:
        graph = transform(graph)
    verify(graph)
    return graph


def optimize(recorded: Graph) -> Graph:
    """Lowers to primitives, and optimizes them for no target in particular."""
    return run_passes(recorded, [lower_aten, passes.remove_empty_tensors, *_CLEAN_UP])


def portable_stablehlo(optimized: Graph) -> str:
    return emit_portable(
        run_passes(optimized, [passes.report_checks, *targets.PORTABLE, *_CLEAN_UP])
    )


def iree_stablehlo(optimized: Graph, target: str) -> str:
    rewrites = [passes.report_checks, *targets.REWRITES[target], *_CLEAN_UP]
    return emit_for_iree(run_passes(optimized, rewrites))
