"""Emits graphs as StableHLO, through the MLIR bindings."""

from pyxc.ir.graph import Graph
from pyxc.lower.stablehlo import (  # noqa: F401  (registering)
    functions,
    iree_rules,
    ordering,
    panel_kernel,
    rules,
)
from pyxc.lower.stablehlo.emitter import Emitter
from pyxc.lower.stablehlo.iree_form import IreeEmitter
from pyxc.lower.stablehlo.pairs import with_pairs_for_complex


def emit_portable(graph: Graph) -> str:
    """A module that holds only `stablehlo`, `chlo` and `func` ops."""
    return Emitter().module_text(graph)


def emit_for_iree(graph: Graph) -> str:
    """A module with the calling convention of `pyxc.runtime.executable`."""
    return IreeEmitter().module_text(with_pairs_for_complex(graph))
