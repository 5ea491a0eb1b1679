"""Runs a trace on PyTorch's CPU kernels, which needs no compile."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from pyxc.capture.core import callers, torch_internals
from pyxc.capture.core.nodes import Node
from pyxc.capture.core.tensor_buffers import TensorBuffer, tensor_of
from pyxc.capture.core.trace import Outcome, Trace
from pyxc.capture.execution import replay_steps
from pyxc.capture.execution.replay_writes import Writes
from pyxc.compiler import background
from pyxc.support import interrupts, ordering
from pyxc.support.usage import usage


def replay(
    trace: Trace,
    outputs: Collection[Node],
    leaves_a_core: bool = True,
    donated: Collection[Node] = (),
) -> Outcome:
    """Runs the trace op by op, and may overwrite the `donated` leaves.

    A caller that discards the outcome must call `replay_writes.roll_back`.
    """
    with torch_internals.plain_cpu(), _leaving_a_core(leaves_a_core):
        last_readers = ordering.last_readers(trace.nodes, outputs)
        writes = Writes(trace, last_readers, donated)
        values: dict[Node, Any] = writes.donated_values()
        values |= {leaf: value_of(leaf) for leaf in trace.leaves if leaf not in values}
        temporaries, live, peak = dict[Node, int](), 0, 0
        for node in trace.nodes:
            operands = list(map(values.__getitem__, node.operands))
            try:
                value = writes.run(node, operands) if node in writes.nodes else None
                if value is None:
                    value = run_node(node, operands, node in trace.checks)
            except Exception as error:
                if node not in trace.checks or callers.is_interrupt(error):
                    raise
                return Outcome({}, error.with_traceback(None), node)
            if (
                node in last_readers
                and type(value) is torch.Tensor
                and not torch_internals.is_view(value)
            ):
                temporaries[node] = size = value.nbytes
                if (live := live + size) > peak:
                    peak = live
            values[node], value = value, None
            for operand in node.operands:
                if last_readers.get(operand) is node:
                    values.pop(operand, None)
                    live -= temporaries.pop(operand, 0)
        usage.note_temporaries(peak)
        return Outcome({x: writes.buffers.get(x) or TensorBuffer(values[x]) for x in outputs})


def value_of(leaf: Node) -> torch.Tensor:
    assert leaf.buffer is not None
    tensor = tensor_of(leaf.buffer)
    if leaf.strides is not None and tensor.stride() != leaf.strides:
        tensor = replay_steps.with_strides(tensor, leaf.strides)
    return tensor


def run_node(node: Node, operands: Sequence[Any], is_check: bool) -> Any:
    """The node's value, with the type and the strides that were recorded."""
    call = node.call
    if type(call) is int:
        value = operands[0][call]
    else:
        try:
            value = (call.replay or _step_of(node))(operands, node.scalars)
        except RuntimeError as error:
            if is_check or call.body or callers.is_interrupt(error):
                raise
            # A compiled program would not raise here, so evaluate the lowering instead.
            value = replay_steps.evaluate(call, operands, node.scalars)
    if node.strides is not None and value.stride() != node.strides:
        return replay_steps.with_strides(value, node.strides)
    return value


def _step_of(node: Node) -> Any:
    if node.call.replay is None:
        node.call.replay = replay_steps.step_for(node.call)
    return node.call.replay


@interrupts.contextmanager
def _leaving_a_core(is_wanted: bool) -> Iterator[None]:
    """Leaves one core to a background compile.

    PyTorch's threads wait for each other by spinning, which is slow if one is descheduled.
    """
    threads = torch.get_num_threads()
    yields = is_wanted and background.is_compiling() and threads > 1
    try:
        if yields:
            torch.set_num_threads(threads - 1)
        yield
    finally:
        if yields:
            torch.set_num_threads(threads)
