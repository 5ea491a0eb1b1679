"""Cutting: runs all pending work as one graph, and gives each live storage its result."""

import weakref

from pyxc.capture.families import Outcome, family_of
from pyxc.capture.nodes import Node
from pyxc.capture.storage import Storage, lock, pending
from pyxc.capture.trace import Trace
from pyxc.errors import CompileError
from pyxc.settings import config

# The storages of `nn.Parameter`s.
weights: weakref.WeakSet[Storage] = weakref.WeakSet()


def cut() -> None:
    """Afterwards nothing is pending, even if this raises. An interrupt leaves work as it was."""
    with lock:
        storages = pending.storages()
        roots = [storage.node for storage in storages if storage.node is not None]
        target = config.target if config.execution == "compiled" else None
        trace = Trace([each for each in roots + pending.checks if each.buffer is None])
        if not trace.nodes:
            _finish(storages, roll_back=False)
            return
        outputs = frozenset(trace.places[root] for root in roots if root.buffer is None)
        try:
            outcome, error = _run(trace, outputs, target)
        except Exception:
            # What cannot be run must not block later work.
            _finish(storages, roll_back=True)
            raise
        for place in outputs:
            trace.nodes[place].settle(outcome.buffers[place])
        _finish(storages, roll_back=outcome.failed_check is not None)
    if error := outcome.failed_check or error:
        raise error


def _run(
    trace: Trace, outputs: frozenset[int], target: str | None
) -> tuple[Outcome, Exception | None]:
    family = family_of(trace, pending.hyperparameters)
    try:
        return family.run(trace, outputs, _unchanged_weights(trace), target), None
    except CompileError as error:
        # The evaluator does the step instead, so that nothing is lost.
        return family.run(trace, outputs, {}, None), error


def _unchanged_weights(trace: Trace) -> dict[int, Storage]:
    """The leaves that a weight will still hold after this cut, by index."""
    if pending.has_gradients or pending.backward_passes:
        return {}
    held: dict[Node | None, Storage] = {storage.node: storage for storage in weights}
    return {index: held[leaf] for index, leaf in enumerate(trace.leaves) if leaf in held}


def _finish(storages: list[Storage], roll_back: bool) -> None:
    """With `roll_back`, a storage that had contents gets them back."""
    for storage in storages:
        assert storage.before is not None
        assert storage.node is not None
        if roll_back and storage.before[0] is not None:
            storage.node, storage.layout = storage.before
        elif storage.node.buffer is None:
            storage.lose()
        storage.before = None
    pending.clear()
