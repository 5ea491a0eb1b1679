"""Flushing: runs all pending work as one graph, and gives each live storage its result.

A compiled program may keep running while the next step is recorded. Its nodes stay pending until
its results are collected, so a failed check is rolled back as if that flush had not happened.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from pyxc.capture.core import callers, torch_internals
from pyxc.capture.core.nodes import Node, next_serial
from pyxc.capture.core.state import device_state, lock, pending, step
from pyxc.capture.core.storage import Layout, Storage
from pyxc.capture.core.trace import Outcome, Trace
from pyxc.capture.execution import (
    donation,
    heap,
    program_thread,
    recovery,
    replay_writes,
    speculation,
    step_boundaries,
)
from pyxc.capture.execution.graph_cache import Work, entry_for
from pyxc.capture.execution.program_thread import Future
from pyxc.compiler import background
from pyxc.errors import CompileError
from pyxc.support import interrupts, processes
from pyxc.support.usage import usage


class _Held(NamedTuple):
    """A pending storage, as it was at a flush."""

    storage: Storage
    node: Node
    layout: Layout | None
    before: tuple[Node | None, Layout | None] | None


class Run(NamedTuple):
    """The launched work for all nodes before `serial`, whose results are not yet collected."""

    serial: int
    held: list[_Held]
    checks: Collection[Node]
    outcome: Future[Outcome] | Outcome
    entry: int | None = None


def flush(wait: bool = True) -> None:
    """Runs all pending work. An interrupt leaves it pending."""
    with lock, callers.warnings_held():
        if device_state.refuse_read:
            step_boundaries.begin()
            return
        # A signal handler's flush must leave no program running on the outer flush's leaves.
        is_nested = device_state.is_flushing
        wait |= is_nested
        try:
            device_state.is_flushing = True
            collect()
            while True:
                recovery.raise_own_failure()
                _launch(may_overlap=not wait)
                if (not wait and _is_on_program_thread()) or collect():
                    return
        finally:
            device_state.is_flushing = is_nested


def _is_on_program_thread() -> bool:
    return device_state.run is not None and isinstance(device_state.run.outcome, Future)


def compute(storage: Storage) -> None:
    """Makes the storage's contents readable, and raises any error from earlier calls."""
    if device_state.refuse_read:
        device_state.refuse_read()
    collect()
    if storage.before is not None or pending.checks or device_state.undelivered:
        flush()
        if speculation.is_expected() and _can_overlap():
            speculation.start_next(program_thread.submit)


def settle() -> None:
    """Flushes if there is anything to flush, and is cheap otherwise."""
    if device_state.run or not pending.is_empty or device_state.undelivered:
        flush()


@interrupts.contextmanager
def holding_back(refuse_read: Callable[[], None]) -> Iterator[None]:
    """Prevents flushes in the block, where a host read calls `refuse_read`. Hold the lock."""
    device_state.refuse_read = refuse_read
    try:
        yield
    finally:
        device_state.refuse_read = None


def is_held_back() -> bool:
    return device_state.refuse_read is not None


def run_now(work: Work) -> Outcome:
    """Runs work synchronously, outside any flush. No storage receives its results."""
    heap.note_run(is_replay=not work.is_compiled)
    outcome = work.run()
    return outcome.instead() if outcome.instead else outcome


def collect() -> bool:
    """Waits for the last run, and stores its results in their nodes.

    Returns False if a check failed. Work that the failure did not affect is then still pending.
    """
    wait_for_program()
    if device_state.run is None:
        return True
    run = device_state.run
    try:
        outcome = run.outcome.result() if isinstance(run.outcome, Future) else run.outcome
        if outcome.instead:
            outcome = outcome.instead()
    except Exception as error:
        # No handler runs on the program thread, and its error would otherwise be raised for ever.
        is_stored = isinstance(run.outcome, Future) and run.outcome.has_failed
        if is_stored or not callers.is_interrupt(error):
            device_state.run = None
            recovery.undo_everything()
        raise
    if outcome.error:
        device_state.run = None
        suspects = [outcome.failed_at] if outcome.failed_at else list(run.checks)
        recovery.undo_failed_check(outcome.error, suspects)
        return False
    for buffer in outcome.buffers.values():
        buffer.count()
    usage.note_peak()
    for storage, node, layout, before in run.held:
        if node.buffer is None:
            node.settle(outcome.buffers[node])
        if storage.before is before:
            storage.before = None if storage.node is node else (node, layout)
    pending.forget(run.serial)
    if run.entry:
        speculation.note_step(run.entry, outcome.buffers.values())
    device_state.run = None
    if outcome.compile_failure:
        raise CompileError(outcome.compile_failure)
    return True


def wait_for_program() -> None:
    if (run := device_state.run) and isinstance(run.outcome, Future) and not lock.is_refused:
        run.outcome.wait()


def wait_for_all() -> None:
    """Waits until the program thread is idle, which includes any speculative run."""
    program_thread.wait_until_idle()


def _launch(may_overlap: bool) -> None:
    launch = device_state.launches = device_state.launches + 1
    replay_writes.roll_back()
    held = [_Held(s, s.node, s.layout, s.before) for s in pending.storages() if s.node]
    roots = [each.node for each in held if each.node.buffer is None]
    checks, line = pending.checks.copy(), step.ended_at
    step_boundaries.begin()
    if not (roots or checks):
        device_state.run = Run(next_serial(), held, checks, Outcome({}))
        return
    try:
        trace = Trace(roots, checks)
        heap.make_room_for(len(trace.nodes))
        changes = [(each.before[0], each.node) for each in held if each.before and each.before[0]]
        trace.overwrites = donation.overwrites_in(trace, changes) if changes else {}
        donated = donation.donatable(trace) if trace.overwrites and _can_overlap() else set()
        entry = entry_for(trace, pending.hyperparameters, line)
        work = entry.prepare(trace, roots, _unchanged_weights(trace), donated)
        heap.note_run(is_replay=not work.is_compiled)
        # A program that overwrites its inputs cannot be run again after an interrupt. So it runs on
        # the program thread, where no signal handler can make it lose its results.
        overlaps = may_overlap and work.may_overlap and _can_overlap()
        outcome = Future(work.run) if overlaps or work.donates else work.run()
        run = Run(next_serial(), held, checks, outcome, entry.record.number)
        has_failed = isinstance(outcome, Outcome) and outcome.error is not None
        # If these differ, a signal handler or a finalizer has flushed this work meanwhile.
        if launch == device_state.launches:
            undo_log = device_state.undo_log if has_failed else []
            device_state.run, device_state.undo_log = run, undo_log
            if isinstance(outcome, Future):
                outcome.start() if overlaps else outcome.wait()
    except Exception as error:
        if callers.is_interrupt(error):
            raise
        if launch == device_state.launches:
            # What cannot be run must not block later work.
            recovery.undo_everything()
            raise
    finally:
        if device_state.undo_log:
            interrupts.finish(replay_writes.roll_back)


def _can_overlap() -> bool:
    """Whether the program thread may be used. Not while profiling, which sees only one thread."""
    has_threads = background.is_available() and program_thread.is_available()
    return has_threads and not torch_internals.is_profiling()


def _unchanged_weights(trace: Trace) -> dict[int, Storage]:
    """The leaves that a weight will still hold after this flush, by index."""
    if pending.backward_passes:
        return {}
    owners = [(at, leaf.weight()) for at, leaf in enumerate(trace.leaves) if leaf.weight]
    return {at: storage for at, storage in owners if storage and storage.node is trace.leaves[at]}


@interrupts.uninterrupted
def _before_fork() -> None:
    """Brings the device to rest, since a forked child inherits none of the other threads."""
    try:
        lock.acquire()
    finally:
        interrupts.finish(wait_for_all)


processes.at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=lock.release)
