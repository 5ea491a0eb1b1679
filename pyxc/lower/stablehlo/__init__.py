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
from pyxc.lower.stablehlo.iree_form import IreeEmitter


def emit_portable(graph: Graph) -> str:
    """A module that holds only `stablehlo`, `chlo` and `func` ops."""
    return Emitter().module_text(graph)


def emit_for_iree(graph: Graph) -> str:
    """A module with the calling convention of `pyxc.runtime.executable`."""
    return IreeEmitter().module_text(graph)
