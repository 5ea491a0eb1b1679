"""The order of the passes, from a recorded graph to StableHLO.

The device and `pyxc-opt` both run these. torch and IREE are imported only once they are needed.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pyxc.ir import passes
from pyxc.ir.collector import collector_paused
from pyxc.ir.graph import ForeignOp, Graph
from pyxc.ir.rewrite import Pass
from pyxc.ir.verifier import verify
from pyxc.lower import extensions, host, machines, targets
from pyxc.lower.bufferization.globals import Functions, share_globals
from pyxc.lower.machines import Machine
from pyxc.settings import config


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

TO_PRIMITIVES: tuple[Pass, ...] = (
    lower_aten,
    passes.inline_calls,
    passes.split_complex,
    passes.remove_empty_tensors,
    *_CLEAN_UP,
)


def _extension_passes() -> tuple[Pass, ...]:
    return (*TO_PRIMITIVES, *extensions.passes.values()) if extensions.passes else ()


def optimization_passes() -> tuple[Pass, ...]:
    """They lower to primitives, and optimize those for no target in particular."""
    return (*_extension_passes(), *TO_PRIMITIVES, passes.hoist_parameter_work)


class Backend(NamedTuple):
    """One way to compile for a target: with kernels for a machine, or else as plain StableHLO."""

    target: str
    machine: Machine | None = None
    is_last_resort: bool = False


def backends_for(target: str, machine: str | None = "") -> list[Backend]:
    """Each is the fallback for the one before it.

    `machine` names a description, or is empty for the target's default. A CPU may have none.
    """
    described = machines.MACHINES[machine] if machine else machines.DEFAULTS[target]
    if target != "cpu":
        return [Backend(target, described)]
    plain = [Backend(target), Backend(target, is_last_resort=True)]
    if machine is None or config.codegen == "stablehlo":
        return plain
    return [Backend(target, described), *plain]


def _backend(choice: Backend | str) -> Backend:
    return choice if isinstance(choice, Backend) else backends_for(choice)[0]


def passes_for(backend: Backend | str | None) -> tuple[Pass, ...]:
    """What an optimized graph needs before it is emitted, for IREE or else in portable form.

    A target's name stands for its first backend.
    """
    if backend is None:
        legalize, finish = targets.PORTABLE
    elif machine := (backend := _backend(backend)).machine:
        rewrites = targets.KERNELS[backend.target]
        legalize, finish = (tuple(_for_machine(f, machine) for f in x) for x in rewrites)
    else:
        legalize, finish = targets.PLAIN
        if backend.is_last_resort:
            finish = tuple(targets.LAST_RESORT.get(each, each) for each in finish)
    return (passes.inline_calls, passes.split_complex, *legalize, *_CLEAN_UP, *finish)


def _for_machine(transform: Callable[..., Graph], machine: Machine) -> Pass:
    if "machine" not in inspect.signature(transform).parameters or machine is machines.DEFAULT:
        return transform
    bound = functools.partial(transform, machine=machine)
    return functools.wraps(transform)(bound)


@collector_paused()
def run_passes(graph: Graph, pipeline: Iterable[Pass]) -> Graph:
    for transform in pipeline:
        graph = transform(graph)
    verify(graph)
    return graph


def optimize(recorded: Graph) -> Graph:
    return run_passes(recorded, optimization_passes())


def apply_extensions(recorded: Graph) -> Graph:
    """The graph that a process without this one's extensions should `optimize`."""
    if extensions.passes:
        return run_passes(recorded, _extension_passes())
    if extensions.calls_custom_ops(recorded):
        return run_passes(recorded, [lower_aten])
    return recorded


def portable_stablehlo(optimized: Graph) -> str:
    from pyxc.lower.stablehlo import emit_portable

    return emit_portable(run_passes(optimized, passes_for(None)))


def iree_stablehlo(optimized: Graph, backend: Backend | str) -> str:
    backend = _backend(backend)
    return _as_tensors(run_passes(optimized, passes_for(backend)), backend)


@collector_paused()
def module_to_run(optimized: Graph, backend: Backend) -> str:
    """The module that compiles fastest: `iree_stablehlo`'s, or one whose memory is planned."""
    lowered = run_passes(optimized, passes_for(backend))
    if backend.machine and host.is_straight_line(lowered):
        return host.emit_commands(lowered, backend.machine)
    return _as_tensors(lowered, backend)


@collector_paused()
def module_to_export(functions: Functions, backend: Backend) -> str:
    """The same for an export's optimized graphs. A GPU's memory is left to IREE to plan."""
    from pyxc.lower.stablehlo import emit_functions_for_iree

    machine, passes = backend.machine, passes_for(backend)
    lowered = {name: (run_passes(graph, passes), x) for name, (graph, x) in functions.items()}
    layout = share_globals(lowered, machine)
    if machine and not machine.gpu and host.can_plan(layout):
        return host.emit_archived(layout, machine)
    return emit_functions_for_iree(layout, machine)


def _as_tensors(lowered: Graph, backend: Backend) -> str:
    from pyxc.lower.stablehlo import emit_for_iree

    return emit_for_iree(lowered, backend.machine)
