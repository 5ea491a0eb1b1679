"""Notes on a failed check's error which call it comes from, and the user's line.

A program reports only the error, so that equal graphs from different lines can share it. Where
several calls may have failed, the evaluator computes their conditions again.
"""

from collections.abc import Sequence

from pyxc.capture.core.nodes import Node
from pyxc.capture.core.trace import Trace
from pyxc.capture.graphs.skeletons import Skeleton
from pyxc.ir import graph as ir
from pyxc.ir.evaluator import evaluate
from pyxc.ir.locations import SourceLine
from pyxc.ir.passes.checks import checks_in, report_checks
from pyxc.ir.passes.editing import copy_of
from pyxc.lower import pipeline
from pyxc.runtime.buffers import Buffer


def note_in_trace(error: Exception, trace: Trace, suspects: Sequence[Node]) -> None:
    """One of the trace's `suspects` has failed. Its leaves must still have their buffers."""
    last = suspects[-1]
    if len(suspects) > 1 or last.call.body:
        recorded = Skeleton(trace, with_lines=True).graph(trace.sizes, trace.scalars, [])
        if note_in_graph(error, recorded, [leaf.buffer for leaf in trace.leaves if leaf.buffer]):
            return
    if len(suspects) == 1 and (line := getattr(last, "line", None)):
        error.add_note(f"It comes from {last.call.op.name} at {line}")


def note_in_graph(error: Exception, recorded: ir.Graph, inputs: Sequence[Buffer]) -> bool:
    """False if no check fails in the evaluator, which rounds in its own way."""
    failed = _failed_call(recorded, inputs)
    if failed is None or failed.location is None:
        return False
    error.add_note(f"It comes from {failed.op.name} at {failed.location}")
    return True


def _failed_call(recorded: ir.Graph, inputs: Sequence[Buffer]) -> ir.Node | None:
    # Passes hand locations on, so each check ends up with the number of its call.
    numbered = copy_of(recorded)
    numbered.outputs = []
    calls: dict[object, ir.Node] = {}
    for number, (copy, call) in enumerate(zip(numbered.nodes, recorded.nodes, strict=True)):
        for node in ir.Graph(nodes=[copy]).walk():
            node.location = SourceLine("", number)
        calls[copy.location] = call
    optimized = pipeline.run_passes(numbered, pipeline.TO_PRIMITIVES)
    suspects = [calls.get(check.location) for check in checks_in(optimized)]
    if len(set(suspects)) <= 1:
        return next(iter(suspects), None)
    failed = int(evaluate(report_checks(optimized), [each.array for each in inputs])[-1])
    return suspects[failed] if failed >= 0 else None
