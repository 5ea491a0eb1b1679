"""Undoing work that failed, so that what existed before it is not lost."""

import threading
from collections.abc import Sequence

from pyxc import pipeline
from pyxc.capture.nodes import Node, next_serial
from pyxc.capture.storage import pending
from pyxc.capture.trace import Trace
from pyxc.program import Program


def undo_everything() -> None:
    """For a graph that cannot be run at all. Storages made since the last cut have no value."""
    for storage in pending.storages():
        storage.undo()
        storage.is_lost = storage.node is None
    pending.forget(next_serial())


def undo_failed_check(suspects: Sequence[Node]) -> threading.Thread:
    """Takes back what a thread did from its failed check on, and returns that thread.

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
    for write in reversed(pending.overwritten):
        storage = write.storage()
        if storage and write.thread is thread and write.node.serial < failed.serial < write.serial:
            storage.restore(write.node, write.layout)
    for storage in pending.storages():
        if storage.node in spoiled:
            storage.undo()
    pending.checks = {check: by for check, by in pending.checks.items() if check not in spoiled}
    return thread


def _first_to_fail(checks: Sequence[Node]) -> Node:
    """A program merges its checks, so the evaluator runs them again one at a time."""
    *earlier, last = checks
    for check in earlier:
        trace = Trace([check])
        run = Program(pipeline.optimize(trace.to_graph([], [])), None).bind()
        if run([leaf.buffer for leaf in trace.leaves if leaf.buffer])[1]:
            return check
    return last
