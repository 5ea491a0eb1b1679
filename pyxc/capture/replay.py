"""Runs a trace on PyTorch's CPU kernels, which needs no compile."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from pyxc import background
from pyxc.capture import replay_steps, torch_internals
from pyxc.capture.nodes import Node
from pyxc.capture.storage import pending
from pyxc.capture.tensor_buffers import TensorBuffer, tensor_of
from pyxc.capture.trace import Outcome, Trace
from pyxc.ir.types import TensorType
from pyxc.lower.aten import strided
from pyxc.lower.aten.promotion import TORCH_DTYPES


def replay(trace: Trace, outputs: Collection[Node]) -> Outcome:
    with torch_internals.plain_cpu(), _leaving_a_core():
        values: dict[Node, Any] = {leaf: value_of(leaf) for leaf in trace.leaves}
        last_readers = {operand: node for node in trace.nodes for operand in node.operands}
        for output in outputs:
            last_readers.pop(output, None)
        private = _private_writes(trace)
        for node in trace.nodes:
            operands = [values[operand] for operand in node.operands]
            try:
                if _may_overwrite(node, operands, private, last_readers) if private else False:
                    values[node] = _step_of(node)(operands, node.scalars, in_place=True)
                else:
                    values[node] = run_node(node, operands)
            except Exception as error:
                if node not in pending.checks:
                    raise
                return Outcome({}, error.with_traceback(None), node)
            for operand in node.operands:
                if last_readers.get(operand) is node:
                    values.pop(operand, None)
        return Outcome({output: TensorBuffer(values[output]) for output in outputs})


def value_of(leaf: Node) -> torch.Tensor:
    assert leaf.buffer is not None
    tensor = tensor_of(leaf.buffer)
    if leaf.strides is not None and tensor.stride() != leaf.strides:
        tensor = replay_steps.with_strides(tensor, leaf.strides)
    return tensor


def run_node(node: Node, operands: Sequence[Any]) -> Any:
    """The node's value, with the type and the strides that were recorded."""
    call = node.call
    if type(call) is int:
        value = operands[0][call]
    else:
        try:
            value = (call.replay or _step_of(node))(operands, node.scalars)
            is_right = _has_types(value, call.result_types)
        except RuntimeError:
            if node in pending.checks:
                raise
            is_right = False
        if not is_right:
            # A compiled program would not fail here, so its lowering decides.
            value = replay_steps.evaluate(call, operands, node.scalars)
    if node.strides is not None and value.stride() != node.strides:
        return replay_steps.with_strides(value, node.strides)
    return value


def _step_of(node: Node) -> Any:
    if node.call.replay is None:
        node.call.replay = replay_steps.step_for(node.call)
    return node.call.replay


def _has_types(value: Any, types: Sequence[TensorType]) -> bool:
    if type(value) is list:
        return len(value) == len(types) and all(map(_has_types, value, zip(types)))
    return bool(value.shape == types[0].shape and value.dtype is TORCH_DTYPES[types[0].dtype])


def _is_write(node: Node) -> bool:
    return getattr(node.call, "op", None) is strided.WRITE


def _private_writes(trace: Trace) -> set[Node]:
    """The writes whose results reach no kernel whole, so that none can have handed them on."""
    writes = set(filter(_is_write, trace.nodes))
    for node in trace.nodes if writes else ():
        is_access = _is_write(node) or getattr(node.call, "op", None) is strided.READ
        writes.difference_update(node.operands[is_access:])
    return writes


def _may_overwrite(
    node: Node, operands: Sequence[Any], private: set[Node], last_readers: dict[Node, Node]
) -> bool:
    """Without this, a loop that fills a tensor row by row would copy it for each row."""
    if not _is_write(node) or node.operands[0] not in private:
        return False
    is_last = last_readers.get(node.operands[0]) is node
    return is_last and torch_internals.is_only_view(operands[0])


@contextlib.contextmanager
def _leaving_a_core() -> Iterator[None]:
    """PyTorch's threads wait for each other by spinning, which is slow if one has lost its core."""
    import os

    threads = torch.get_num_threads()
    yields = background.is_compiling() and threads > 1 and os.environ.get("YIELD")
    if yields:
        torch.set_num_threads(threads - 1)
    try:
        yield
    finally:
        if yields:
            torch.set_num_threads(threads)
