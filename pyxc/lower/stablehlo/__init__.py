"""Emits graphs as StableHLO, through the MLIR bindings."""

from pyxc.ir.graph import Graph
from pyxc.lower.stablehlo import (  # noqa: F401  (registering)
    dispatches,
    functions,
    iree_rules,
    ordering,
    rules,
)
from pyxc.lower.stablehlo.emitter import Emitter
from pyxc.lower.stablehlo.globals import Functions, share_globals
from pyxc.lower.stablehlo.iree_form import IreeEmitter


def emit_portable(graph: Graph) -> str:
    """A module that holds only `stablehlo`, `chlo` and `func` ops."""
    emitter = Emitter()
    return emitter.module_text(lambda: emitter.main(graph))


def emit_for_iree(graph: Graph, target: str) -> str:
    """A module with the calling convention of `pyxc.runtime.executable`."""
    names = [f"p{number}" for number in range(len(graph.parameters))]
    return emit_functions_for_iree({"main": (graph, names)}, target)


def emit_functions_for_iree(graphs: Functions, target: str) -> str:
    emitter, plan = IreeEmitter(target), share_globals(graphs)
    return emitter.module_text(lambda: emitter.program(plan))
