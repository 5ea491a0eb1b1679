"""Cutting: runs all pending work as one graph, and gives each live storage its result."""

import threading
import weakref

from pyxc.capture import recovery
from pyxc.capture.families import family_of
from pyxc.capture.nodes import Node
from pyxc.capture.storage import Storage, lock, pending
from pyxc.capture.trace import Trace
from pyxc.settings import config

# The storages of `nn.Parameter`s.
weights: weakref.WeakSet[Storage] = weakref.WeakSet()

# A failed check is raised in the thread that recorded it, whichever thread ran it.
_failed_checks: weakref.WeakKeyDictionary[threading.Thread, Exception] = weakref.WeakKeyDictionary()


def cut() -> None:
    """Runs all pending work. An interrupt leaves it pending."""
    with lock:
        while threading.current_thread() not in _failed_checks:
            if _run_pending():
                return
        raise _failed_checks.pop(threading.current_thread())


def has_checks() -> bool:
    """Whether a cut may raise an error from earlier calls."""
    return bool(pending.checks or _failed_checks)


def _run_pending() -> bool:
    """False if a check failed. The work that it did not spoil is then still pending."""
    storages = pending.storages()
    roots = [each.node for each in storages if each.node and each.node.buffer is None]
    compile_error = None
    if roots or pending.checks:
        target = config.target if config.execution == "compiled" else None
        trace = Trace([*roots, *pending.checks])
        outputs = frozenset(trace.places[root] for root in roots)
        try:
            family = family_of(trace, pending.hyperparameters)
            buffers, failed_check, compile_error = family.run(
                trace, outputs, _unchanged_weights(trace), target
            )
        except Exception:
            # What cannot be run must not block later work.
            recovery.undo_everything()
            raise
        if failed_check:
            _failed_checks.setdefault(recovery.undo_failed_check(trace), failed_check)
            return False
        for place in outputs:
            trace.nodes[place].settle(buffers[place])
    for storage in storages:
        storage.before = None
    pending.clear()
    if compile_error:
        raise compile_error
    return True


def _unchanged_weights(trace: Trace) -> dict[int, Storage]:
    """The leaves that a weight will still hold after this cut, by index."""
    if pending.backward_passes:
        return {}
    held: dict[Node | None, Storage] = {storage.node: storage for storage in weights}
    return {index: held[leaf] for index, leaf in enumerate(trace.leaves) if leaf in held}
