"""Emits graphs as StableHLO, through the MLIR bindings."""

from pyxc.ir.graph import Graph
from pyxc.lower.bufferization.globals import ModuleLayout, share_globals
from pyxc.lower.machines import Machine
from pyxc.lower.stablehlo import (  # noqa: F401  (registering)
    functions,
    iree_rules,
    ordering,
    rules,
)
from pyxc.lower.stablehlo.dispatches import KernelEmitter
from pyxc.lower.stablehlo.emitter import Emitter
from pyxc.lower.stablehlo.iree_form import IreeEmitter


def emit_portable(graph: Graph) -> str:
    """A module that holds only `stablehlo`, `chlo` and `func` ops."""
    emitter = Emitter()
    return emitter.module_text(lambda: emitter.main(graph))


def emit_for_iree(graph: Graph, machine: Machine | None = None) -> str:
    """A module with the calling convention of `pyxc.runtime.executable`.

    With a `machine`, the graph must be bufferized, and pyxc writes its kernels.
    """
    names = [f"p{number}" for number in range(len(graph.parameters))]
    return emit_functions_for_iree(share_globals({"main": (graph, names)}, machine), machine)


def emit_functions_for_iree(layout: ModuleLayout, machine: Machine | None) -> str:
    emitter = KernelEmitter(machine) if machine else IreeEmitter()
    return emitter.module_text(lambda: emitter.program(layout))
