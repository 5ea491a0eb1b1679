"""Emits graphs as StableHLO, through the MLIR bindings."""

from pyxc.ir.graph import Graph, Node
from pyxc.ir.locations import source_of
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
from pyxc.lower.stablehlo.mlir import Handle, ir


def emit_portable(graph: Graph) -> str:
    """A module that holds only `stablehlo`, `chlo` and `func` ops."""
    emitter = Emitter()
    return emitter.module_text(lambda: emitter.main(graph))


def emit_located(graph: Graph) -> str:
    """The portable module for a person to read, with each op's source line."""
    emitter = _LocatingEmitter()
    text = emitter.module_text(
        lambda: emitter.main(graph), enable_debug_info=True, use_local_scope=True
    )
    return text.replace(" loc(unknown)", "")


class _LocatingEmitter(Emitter):
    def node(self, node: Node, operands: list[Handle]) -> Handle | list[Handle]:
        source = source_of(node.location)
        with ir.Location.file(*source) if source else ir.Location.current:
            return super().node(node, operands)


def emit_for_iree(graph: Graph, machine: Machine | None = None) -> str:
    """A module with the calling convention of `pyxc.runtime.executable`.

    With a `machine`, the graph must be bufferized, and pyxc writes its kernels.
    """
    names = [f"p{number}" for number in range(len(graph.parameters))]
    return emit_functions_for_iree(share_globals({"main": (graph, names)}, machine), machine)


def emit_functions_for_iree(layout: ModuleLayout, machine: Machine | None) -> str:
    emitter = KernelEmitter(machine) if machine else IreeEmitter()
    return emitter.module_text(lambda: emitter.program(layout))
