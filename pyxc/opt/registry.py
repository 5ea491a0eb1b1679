"""Every pass, by the name that it has on the command line. A new pass needs no entry here."""

import functools
import inspect

from pyxc.errors import PyxcError
from pyxc.ir import passes
from pyxc.ir.graph import Graph
from pyxc.ir.inference import infer_types
from pyxc.ir.rewrite import Pass
from pyxc.lower import extensions, pipeline, targets
from pyxc.lower.workarounds.unsigned import make_bytes_signed

_MLIR_NAMES: dict[str, Pass] = {
    "cse": passes.eliminate_common_subexpressions,
    "dce": passes.eliminate_dead_code,
    "inline": passes.inline_calls,
    "sccp": passes.fold_constants,
}
# The flags of earlier releases, with the pass that now does their work.
_OLD_NAMES: dict[str, Pass] = {"widen-byte-scans": make_bytes_signed}
# Flags of passes that are no longer needed. They are accepted, and do nothing.
RETIRED = (
    "isolate-crossed-reads isolate-dimensions isolate-fixed-reductions isolate-interior-pads "
    "isolate-loop-nests isolate-loops isolate-scatter-updates isolate-shared-writes "
    "isolate-strided-tables keep-bf16-rounding limit-fused-operands limit-gpu-operands "
    "protect-generated-operands protect-updated-operands even-out-threads hide-zero-factors "
    "materialize-conditions round-to-bf16-from-f32 scan-along-rows scatter-by-sorting shorten-loops"
).split()


def name_of(transform: Pass) -> str:
    return transform.__name__.strip("_").replace("_", "-")


def summary_of(transform: Pass) -> str:
    return (inspect.getdoc(transform) or "").partition("\n")[0]


def groups() -> dict[str, list[Pass]]:
    """The passes under a heading for each layer, and then those of plugins."""
    added = list(extensions.passes.values())
    return _own_groups() | ({"Plugins": added} if added else {})


@functools.cache
def _own_groups() -> dict[str, list[Pass]]:
    general = {infer_types, *filter(_is_pass, vars(passes).values())}
    rewrites = set(filter(_is_pass, vars(targets).values())) - general
    found = {"Passes": general, "Lowering": {pipeline.lower_aten}, "Target rewrites": rewrites}
    return {heading: sorted(members, key=name_of) for heading, members in found.items()}


def by_name() -> dict[str, Pass]:
    """Each pass under its own name, and under MLIR's if that differs."""
    table = dict(_own_names())
    for each in extensions.passes.values():
        if table.setdefault(name_of(each), each) is not each:
            raise PyxcError(f"a plugin's pass needs another name: pyxc has a {name_of(each)}")
    return table


@functools.cache
def _own_names() -> dict[str, Pass]:
    own = {name_of(each): each for members in _own_groups().values() for each in members}
    return own | _MLIR_NAMES | _OLD_NAMES | dict.fromkeys(RETIRED, retired)


def retired(graph: Graph) -> Graph:
    """Does nothing."""
    return graph


def spellings_of(transform: Pass) -> list[str]:
    return [name for name, each in by_name().items() if each is transform]


def _is_pass(candidate: object) -> bool:
    if not inspect.isfunction(candidate) or candidate.__name__.startswith("_"):
        return False
    signature = inspect.signature(candidate)
    required = [each for each in signature.parameters.values() if each.default is each.empty]
    annotations = [*(each.annotation for each in required), signature.return_annotation]
    return annotations in ([Graph, Graph], ["Graph", "Graph"])
