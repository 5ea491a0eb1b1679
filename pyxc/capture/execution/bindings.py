"""Caches programs bound to weights. They keep packed copies alive, so memory is capped."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import psutil

from pyxc.capture.core.state import device_state
from pyxc.capture.core.storage import Storage
from pyxc.compiler.program import Program, Runner
from pyxc.support import lru
from pyxc.support.interrupts import uninterrupted

# The memory budget. Two bindings are kept whatever their size, so that an LLM's prefill and decode
# programs do not evict each other.
BUDGET_BYTES = min(2 << 30, psutil.virtual_memory().total // 8)
MIN_BINDINGS = 2
_MAX_BINDINGS = 256


class Binding(NamedTuple):
    run: Runner
    size: int
    watchers: object


def runner(program: Program, weights: Sequence[Storage], on_write: Callable[[], None]) -> Runner:
    """The program bound to these weights.

    Writing or freeing a weight drops the binding and calls `on_write`. That happens in a weak
    reference's callback, so `on_write` must be `uninterrupted`.
    """
    key = (program, *[id(weight.version) for weight in weights])

    binding = device_state.bindings.pop(key, None)
    if binding is None:
        size = program.binary.packed_bytes if program.binary else 0
        _make_room(size)
        buffers = [each.node.buffer for each in weights if each.node and each.node.buffer]
        drop = functools.partial(_drop, key, on_write)
        watchers = [weakref.ref(weight.version, drop) for weight in weights]
        binding = Binding(program.bind(buffers), size, watchers)
    device_state.bindings[key] = binding
    return binding.run


@uninterrupted
def _drop(key: Hashable, on_write: Callable[[], None], _: object) -> None:
    if key in device_state.bindings:
        del device_state.bindings[key]
        on_write()


def _make_room(size: int) -> None:
    packed = {key: each.size for key, each in list(device_state.bindings.items()) if each.size}
    while size and len(packed) >= MIN_BINDINGS and size + sum(packed.values()) > BUDGET_BYTES:
        device_state.bindings.pop(oldest := next(iter(packed)), None)
        del packed[oldest]
    lru.make_room(device_state.bindings, _MAX_BINDINGS)
