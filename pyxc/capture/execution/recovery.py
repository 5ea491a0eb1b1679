"""Undoing work that failed, so that what existed before it is not lost."""

import threading
from collections.abc import Sequence

from pyxc.capture.core.nodes import Node, next_serial
from pyxc.capture.core.state import device_state, pending
from pyxc.capture.core.storage import Storage
from pyxc.capture.core.trace import Trace
from pyxc.capture.graphs.skeletons import graph_of
from pyxc.compiler.program import Program
from pyxc.errors import PyxcError
from pyxc.lower import pipeline
from pyxc.support import interrupts
from pyxc.support.weak import WeakSet


class FailedCheck:
    """An error to raise once: in the thread that caused it, or at a use of what it spoiled."""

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
    """Raises a failed check of this thread's, or of one that has ended."""
    for failure in device_state.undelivered:
        if (
            failure.thread is threading.current_thread()
            or failure.thread not in threading.enumerate()
        ):
            failure.deliver()


def _raise_lost() -> None:
    raise PyxcError("this tensor has no value: the step that was to compute it failed")


def undo_everything() -> None:
    """For a graph that cannot be run at all. Storages made since the last cut have no value."""
    interrupts.finish(_undo_everything)


def _undo_everything() -> None:
    for storage in pending.storages():
        storage.on_missing = _raise_lost
        storage.undo()
    pending.forget(next_serial())


def undo_failed_check(error: Exception, suspects: Sequence[Node]) -> None:
    """Takes back what a thread did from its failed check on.

    Storages that existed get the contents that they had at the check. Newer ones that depend on it,
    or on a later gradient, become zeros, as in an optimizer's fresh state. The rest stays pending.
    """
    failed = _first_to_fail(suspects)
    thread = pending.checks[failed]
    spoiled = {
        check
        for check, by in pending.checks.items()
        if by is thread and check.serial >= failed.serial
    }
    # A gradient often reads the bad data, and not the failed call's result.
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
    """A program merges its checks, so the evaluator runs them again one at a time."""
    *earlier, last = checks
    for check in earlier:
        trace = Trace([check])
        run = Program(pipeline.optimize(graph_of(trace, [])), None).bind()
        if run([leaf.buffer for leaf in trace.leaves if leaf.buffer])[1]:
            return check
    return last
