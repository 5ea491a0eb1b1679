"""Compiles and times the programs of a dump."""

import sys
from collections.abc import Sequence

from pyxc.cli import profile
from pyxc.cli.report.dumps import DumpedGraph, Program
from pyxc.errors import PyxcError
from pyxc.settings import TARGET_NAMES, config


def add_times(graphs: Sequence[DumpedGraph]) -> None:
    wanted = [
        (graph, program)
        for graph in graphs
        for program in graph.programs
        if "optimized.pxir" in program.stages and not _is_superseded(program, graph)
    ]
    for count, (graph, program) in enumerate(wanted, 1):
        title = f"graph {graph.number} of process {graph.process}"
        print(f"Timing {title} ({count} of {len(wanted)})", file=sys.stderr, flush=True)
        try:
            _time(program)
        except PyxcError as error:
            program.remarks.append(f"Its kernels could not be timed: {error}")


def _is_superseded(program: Program, graph: DumpedGraph) -> bool:
    """Whether it is only the first sight of a graph that went on to be compiled."""
    return program.notes.is_replayed and not graph.programs[-1].notes.is_replayed


def _time(program: Program) -> None:
    notes = program.notes
    if (target := notes.target or config.target) not in TARGET_NAMES:
        raise PyxcError(f"this pyxc has no target {target!r}")
    program.kernels = profile.kernels_in(str(program.stages["optimized.pxir"]), target, notes)
    if target == "cpu" and notes.codegen not in ("", config.codegen):
        program.remarks.append(
            f"The run had PYXC_CODEGEN={notes.codegen}, but these times are for {config.codegen}."
        )
