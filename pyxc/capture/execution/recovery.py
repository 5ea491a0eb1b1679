"""Rolls back a failed step, so that tensors keep the values that they had before it."""

import threading
from collections.abc import Sequence

from pyxc.capture.core.nodes import Node, next_serial
from pyxc.capture.core.state import device_state, pending
from pyxc.capture.core.storage import Storage
from pyxc.capture.core.trace import Trace
from pyxc.capture.graphs import late_errors
from pyxc.capture.graphs.skeletons import graph_of
from pyxc.compiler.program import Program
from pyxc.errors import PyxcError
from pyxc.lower import pipeline
from pyxc.support import interrupts
from pyxc.support.weak import WeakSet


class FailedCheck:
    """An error that is raised once: in the thread that caused it, or at a use of a bad result."""

    def __init__(self, error: Exception, thread: threading.Thread) -> None:
        self.thread = thread
        self._error = error
        self._spoiled = WeakSet[Storage]()

    def spoil(self, storage: Storage) -> None:
        self._spoiled.add(storage)
        storage.on_missing = self.deliver

    def deliver(self) -> None:
        for storage in self._spoiled:
            storage.on_missing = None
        del device_state.undelivered[self]
        raise self._error


def raise_own_failure() -> None:
    """Raises the oldest undelivered error that belongs to this thread, or to one that has ended."""
    for failure in device_state.undelivered:
        if (
            failure.thread is threading.current_thread()
            or failure.thread not in threading.enumerate()
        ):
            failure.deliver()


def _raise_lost() -> None:
    raise PyxcError("this tensor has no value: the step that was to compute it failed")


def undo_everything() -> None:
    """Rolls back all pending work, for a graph that cannot be run at all.

    Storages that were created since the last flush are left without a value.
    """
    interrupts.finish(_undo_everything)


def _undo_everything() -> None:
    for storage in pending.storages():
        storage.on_missing = _raise_lost
        storage.undo()
    pending.forget(next_serial())


def undo_failed_check(error: Exception, suspects: Sequence[Node]) -> None:
    """Rolls back what a thread recorded from its failed check onwards.

    Storages that existed at the check get back the contents that they had then. Newer ones that
    depend on the check, or on a later gradient, become zeros, like an optimizer's fresh state. All
    other work stays pending.
    """
    failed = _first_to_fail(suspects)
    late_errors.note_in_trace(error, Trace([failed]), [failed])
    thread = pending.checks[failed]
    spoiled = {
        check
        for check, by in pending.checks.items()
        if by is thread and check.serial >= failed.serial
    }
    # Later gradients are invalid too: they often read the bad data without depending on the failed
    # call's result.
    later = [p for p in pending.backward_passes if p.thread is thread and p.stop > failed.serial]
    roots = [storage.node for storage in pending.storages() if storage.node]
    for node in Trace([*roots, *pending.checks]).nodes:
        is_gradient = any(max(p.start, failed.serial) < node.serial < p.stop for p in later)
        if is_gradient or not spoiled.isdisjoint(node.operands):
            spoiled.add(node)
    failure = FailedCheck(error, thread)
    interrupts.finish(lambda: _take_back(failed, spoiled, failure))


def _take_back(failed: Node, spoiled: set[Node], failure: FailedCheck) -> None:
    thread = failure.thread
    for write in reversed(pending.overwritten):
        storage = write.storage()
        if storage and write.thread is thread and write.node.serial < failed.serial < write.serial:
            storage.restore(write.node, write.layout)
    for storage in pending.storages():
        if storage.node in spoiled:
            if storage.before and storage.before[0] is None:
                failure.spoil(storage)
            storage.undo()
    pending.checks = {check: by for check, by in pending.checks.items() if check not in spoiled}
    device_state.undelivered[failure] = None


def _first_to_fail(checks: Sequence[Node]) -> Node:
    """Finds the failed check by evaluating each alone, since a program merges its checks."""
    *earlier, last = checks
    for check in earlier:
        trace = Trace([check])
        run = Program(pipeline.run_passes(graph_of(trace, []), pipeline.TO_PRIMITIVES)).bind()
        if run([leaf.buffer for leaf in trace.leaves if leaf.buffer])[1]:
            return check
    return last
