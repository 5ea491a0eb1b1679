"""`torch.utils.benchmark.Timer`, whose statement would otherwise be dead code."""

import contextlib
import timeit
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

from pyxc.capture.core.nodes import Node
from pyxc.capture.core.state import lock, pending
from pyxc.capture.core.storage import Layout, Storage
from pyxc.capture.execution import scheduler


class _StepTimer(timeit.Timer):
    """Each run of the statement is a step, which also computes the results that were dropped."""

    def __init__(self, stmt: str, setup: str, **options: Any) -> None:
        options["globals"] = {**options["globals"], "_pyxc_settle": scheduler.settle}
        super().__init__(f"{stmt}\n_pyxc_settle()", f"{setup}\n_pyxc_settle()", **options)

    def timeit(self, number: int = 1_000_000) -> float:
        with _computing_dropped_results():
            return super().timeit(number)


def time_the_work(module: ModuleType) -> None:
    module.Timer._timer_cls = _StepTimer


@contextlib.contextmanager
def _computing_dropped_results() -> Iterator[None]:
    """The hooks exist only in this block, so that recording pays nothing for them elsewhere."""
    results: dict[Node, Layout] = {}
    add, assign, flush = pending.add, Storage.assign, scheduler.flush

    def note(node: Node | None, layout: Layout | None) -> None:
        # What `pyxc.jit` records while it captures is replaced by one call.
        if node and layout and node.buffer is None and not scheduler.is_held_back():
            results[node] = layout

    def noting_add(storage: Storage) -> None:
        if storage.before is not None:
            note(storage.node, storage.layout)
        add(storage)

    def noting_assign(storage: Storage, node: Node, layout: Layout) -> None:
        note(node, layout)
        assign(storage, node, layout)

    def keeping_flush(wait: bool = True) -> None:
        with lock:
            holders = []
            if not scheduler.is_held_back():
                for node in _dropped(results):
                    holders.append(Storage())
                    holders[-1].restore(node, results[node])
                results.clear()
            flush(wait)

    with (
        mock.patch.object(pending, "add", noting_add),
        mock.patch.object(Storage, "assign", noting_assign),
        mock.patch.object(scheduler, "flush", keeping_flush),
    ):
        yield


def _dropped(results: Collection[Node]) -> list[Node]:
    """The results that no tensor holds and no call reads. Any other is left free to be fused."""
    used = {each.node for each in pending.storages()}
    read: set[Node] = set()
    stack = list(results)
    while stack:
        unseen = set(stack.pop().operands) - read
        read |= unseen
        stack += unseen
    used |= read
    # A call with several results, such as a normalization, has run if one of them is used.
    calls = {each.operands[0] for each in used if each and type(each.call) is int}
    return [
        each
        for each in results
        if each.buffer is None
        and each not in used
        and not (type(each.call) is int and each.operands[0] in calls)
    ]
