"""Replays writes in place, where running them as pure ops would copy the whole tensor each time.

A donated leaf is overwritten before the step is known to succeed, so each such write first saves
what it replaces. `roll_back` then gives the leaf its old contents again.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch

from pyxc.capture.core import layouts, torch_internals
from pyxc.capture.core.nodes import Call, Node
from pyxc.capture.core.state import device_state
from pyxc.capture.core.tensor_buffers import from_array
from pyxc.capture.core.trace import Trace
from pyxc.capture.execution import replay_steps
from pyxc.lower.aten import strided
from pyxc.lower.aten.promotion import TORCH_DTYPES
from pyxc.lower.aten.registry import aten
from pyxc.lower.bufferization import is_worth_donating
from pyxc.runtime.buffers import Buffer
from pyxc.support import interrupts

# Writes the saved elements back, into any tensor with the layout of the overwritten one.
_Undo = Callable[[torch.Tensor], object]

_IN_PLACE = {
    "aten.index_copy": aten.index_copy_.default,
    "aten.index_add": aten.index_add_.default,
    "aten.index_put": aten.index_put_.default,
}


class UndoEntry(NamedTuple):
    leaf: Node
    heir: Buffer
    undos: list[_Undo]


def roll_back() -> None:
    """Restores the donated leaves that a replay has overwritten.

    Each gets a new buffer, since a replay that a signal handler interrupted may resume and write to
    the old one.
    """
    while device_state.undo_log:
        leaf, heir, undos = device_state.undo_log[-1]
        restored = Buffer.copy_of(heir.array)
        with torch_internals.plain_cpu():
            for undo in reversed(undos):
                undo(_writable(restored, leaf))
        leaf.buffer = restored
        del device_state.undo_log[-1]


class Writes:
    """The writes of one replay, and the pooled buffers that they fill."""

    def __init__(
        self, trace: Trace, last_readers: dict[Node, Node], donated: Collection[Node]
    ) -> None:
        self.nodes = {n for n in trace.nodes if type(n.call) is not int and _is_write(n.call)}
        # A kernel may return its operand itself. So a value is safe to overwrite only if its users
        # are all view reads, or writes that have it as their destination.
        private = self.nodes | set(donated)
        for node in trace.nodes if self.nodes else ():
            is_access = node in self.nodes or getattr(node.call, "op", None) is strided.READ
            private.difference_update(node.operands[is_access:])
        firsts = ((node, node.operands[0]) for node in self.nodes)
        self._last = {n for n, old in firsts if old in private and last_readers.get(old) is n}
        self._donated = {n.operands[0] for n in self._last if _is_row_major(n.operands[0])}
        self._donated.intersection_update(donated)
        self.buffers: dict[Node, Buffer] = {x: x.buffer for x in self._donated if x.buffer}
        self._undos: dict[Node, list[_Undo]] = {}

    def donated_values(self) -> dict[Node, torch.Tensor]:
        return {leaf: _writable(self.buffers[leaf], leaf) for leaf in self._donated}

    def run(self, node: Node, operands: list[Any]) -> torch.Tensor | None:
        """The write's result, or None if it is left to run as a pure op."""
        old = node.operands[0]
        if node.call.op is not strided.WRITE and node.strides not in (None, operands[0].stride()):
            return None
        if node in self._last and torch_internals.is_only_view(operands[0]):
            if not self._take_over(old, node, operands):
                return None
        elif is_worth_donating(node.type) and _is_row_major(old):
            # Copy into a pooled buffer, so that the next step can donate it.
            buffer = Buffer(tuple(operands[0].shape), node.type.dtype.numpy)
            operands = [_writable(buffer, old).copy_(operands[0]), *operands[1:]]
            self.buffers[node] = buffer
        else:
            return None
        result: torch.Tensor = _in_place_step(node.call)(operands, node.scalars)
        if result is not operands[0]:
            self.buffers.pop(node, None)
        return result

    def _take_over(self, old: Node, write: Node, operands: Sequence[Any]) -> bool:
        if old in self._donated or old in self._undos:
            try:
                undo = _saved(write, operands)
            except (IndexError, RuntimeError) as error:
                interrupts.pass_on(error)
                # The pure op raises its own error for the bad index.
                return False
            if old in self._donated:
                buffer, self._undos[old] = self.buffers[old], []
                self.buffers[old] = heir = buffer.heir()
                device_state.undo_log.append(UndoEntry(old, heir, self._undos[old]))
                buffer.donate_to(heir)
            self._undos[write] = self._undos[old]
            self._undos[write].append(undo)
        if old in self.buffers:
            self.buffers[write] = self.buffers[old]
        return True


def _is_write(call: Call) -> bool:
    return call.op is strided.WRITE or (call.body is None and call.op.name in _IN_PLACE)


def _is_row_major(node: Node) -> bool:
    shape: Any = node.type.shape
    return node.strides in (None, layouts.contiguous_strides(shape))


def _writable(buffer: Buffer, node: Node) -> torch.Tensor:
    """A tensor with no `_base`, so that its storage's use count shows only its later views."""
    return from_array(buffer.array, TORCH_DTYPES[node.type.dtype]).view(buffer.shape).data


@functools.lru_cache(maxsize=1024)
def _in_place_step(call: Call) -> replay_steps.Step:
    if call.op is strided.WRITE:
        return functools.partial(replay_steps.write(call), in_place=True)
    return replay_steps.by_kernel(call, _IN_PLACE[call.op.name])


def _saved(write: Node, operands: Sequence[Any]) -> _Undo:
    attributes, memory = write.call.attributes, operands[0]
    if write.call.op is strided.WRITE:
        place: Any = operands[1].shape, attributes["strides"], sum(write.scalars)
        # An axis of stride 0 repeats one element, which `copy_` would refuse.
        once = tuple(slice(None) if stride else slice(1) for stride in place[1])
        old = memory.as_strided(*place)[once].clone()
        return lambda x: x.as_strided(*place)[once].copy_(old)
    if "indices" in attributes:
        indices = [each and operands[each.position].clone() for each in attributes["indices"]]
        old = aten.index.Tensor(memory, indices)
        return lambda x: aten.index_put_.default(x, indices, old)
    dim, index = (
        attributes["dim"],
        operands[attributes["index"].position].to(torch.int64, copy=True),
    )
    old = memory.index_select(dim, index)
    return lambda x: x.index_copy_(dim, index, old)
