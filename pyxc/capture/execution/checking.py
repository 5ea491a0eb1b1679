"""`PYXC_CHECK`: compares a compiled run with a replay, and finds the first op that differs."""

from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.core import callers, torch_internals
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.tensor_buffers import tensor_of
from pyxc.capture.core.trace import Outcome, Trace
from pyxc.capture.execution import replay
from pyxc.capture.execution.specializations import Specialization
from pyxc.capture.graphs.skeletons import graph_of
from pyxc.compiler.program import Program
from pyxc.errors import CompileError
from pyxc.lower import pipeline
from pyxc.settings import config
from pyxc.support.stats import GraphRecord

# Tolerances are relative to a tensor's largest finite element, since a sum that cancels keeps the
# rounding error of its terms.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_LOOSEST = 0.1


def checked(
    work: Callable[[], Outcome], trace: Trace, specialization: Specialization, record: GraphRecord
) -> Outcome:
    """Runs the program and compares it with a replay. It warns at most once for each program."""
    outcome = work()
    if not specialization.has_differed:
        with torch_internals.plain_cpu():
            finding = _compare(trace, outcome, replay.replay(trace, outcome.buffers))
        if finding:
            specialization.has_differed = True
            callers.warn(f"pyxc's graph {record.number} differs from its replay: {finding}")
    return outcome


def _compare(trace: Trace, compiled: Outcome, replayed: Outcome) -> str | None:
    if compiled.error or replayed.error:
        agree = bool(compiled.error) == bool(replayed.error)
        return None if agree else f"it gave {compiled.error!r}, and the replay {replayed.error!r}"
    for node, buffer in compiled.buffers.items():
        if found := gap(tensor_of(buffer), tensor_of(replayed.buffers[node])):
            return _first_wrong_op(trace) or (
                f"{_describe(trace, node)} {found}. Each op alone agrees, so this is rounding that "
                "later ops magnify, or a fault in how they are fused"
            )
    return None


def _first_wrong_op(trace: Trace) -> str | None:
    """Compiles the graph again with every value as an output, and replays each op on those."""
    nodes = [n for n in trace.nodes if type(n.call) is int or len(n.call.result_types) == 1]
    graph = graph_of(trace, [trace.places[node] for node in nodes])
    try:
        run = Program(pipeline.optimize(graph), config.target).bind()
    except CompileError as error:
        return f"the op was not found, since {error}"
    buffers, _ = run([leaf.buffer for leaf in trace.leaves if leaf.buffer])
    compiled = {node: tensor_of(buffer) for node, buffer in zip(nodes, buffers, strict=True)}
    values: dict[Node, Any] = {leaf: replay.value_of(leaf) for leaf in trace.leaves} | compiled
    for node in trace.nodes:
        operands = [values[operand] for operand in node.operands]
        expected = replay.run_node(node, operands, node in trace.checks)
        if node not in compiled:
            values[node] = expected
        elif found := gap(compiled[node], expected):
            return f"first at {_describe(trace, node)}, which {found}"
    return None


def _describe(trace: Trace, node: Node) -> str:
    maker = node.operands[0] if type(node.call) is int else node
    position = sum(type(each.call) is not int for each in trace.nodes[: trace.places[maker]])
    return f"op {position}, {maker.call.op.name} : {node.type}"


def gap(got: torch.Tensor, wanted: torch.Tensor, slack: float = 1) -> str | None:
    """Describes the first element that differs by more than rounding."""
    if not wanted.numel():
        return None
    tolerance = min(TOLERANCES.get(wanted.dtype.to_real(), 0) * slack, _LOOSEST)
    peak = float(wanted.abs().nan_to_num(0, 0, 0).max()) if tolerance else 0
    agree = torch.isclose(got, wanted, 0, tolerance * peak, True) if tolerance else got == wanted
    if agree.all():
        return None
    place = tuple((~agree).nonzero()[0].tolist())
    return f"is {got[place].item()} at {list(place)}, not {wanted[place].item()}"
