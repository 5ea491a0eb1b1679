"""The device's mutable state, gathered in the one object `device_state`.

Signal handlers run at calls (see `pyxc.support.interrupts`), so other modules update these fields
with plain attribute stores. Do not put them behind properties or setters.
"""

import _thread
import math
import operator
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from pyxc.capture.core.nodes import Call, Node, next_serial
from pyxc.errors import PyxcError
from pyxc.support import interrupts
from pyxc.support.weak import WeakSet

if TYPE_CHECKING:
    from pyxc.capture.core.storage import Layout, Storage
    from pyxc.capture.execution.bindings import Binding
    from pyxc.capture.execution.graph_cache import GraphCacheEntry
    from pyxc.capture.execution.program_thread import Future
    from pyxc.capture.execution.recovery import FailedCheck
    from pyxc.capture.execution.replay_writes import UndoEntry
    from pyxc.capture.execution.scheduler import Run
    from pyxc.capture.execution.speculation import Predictor, SpeculativeRun
    from pyxc.runtime.buffers import Buffer

# How many steps may lie between two runs of a speculated program, and supply its inputs.
RECENT_STEPS = 4


class _Lock(_thread.RLock):  # type: ignore[misc]
    """Serializes recording and flushing across threads."""

    __slots__ = ("_thread",)

    def __init__(self) -> None:
        class Thread(threading.local):
            enter, is_refused = self.acquire, False

        self._thread: Any = Thread()

    # These are implemented in C, since in a Python method an interrupt could arrive just after the
    # lock is taken, and leave it held.
    __enter__: Any = property(operator.attrgetter("_thread.enter"))
    is_refused: Any = property(operator.attrgetter("_thread.is_refused"))

    def refuse_this_thread(self) -> None:
        """Makes locking raise in the program thread, which the lock's holder may wait for."""
        self._thread.enter, self._thread.is_refused = _refuse, True


def _refuse() -> None:
    raise PyxcError("a finalizer that runs on pyxc's program thread cannot use the device")


class Overwrite(NamedTuple):
    """What a storage held before a write, which `serial` places among the recorded calls."""

    storage: weakref.ref["Storage"]
    node: Node
    layout: "Layout | None"
    serial: int
    thread: threading.Thread


@dataclass(eq=False)
class BackwardPass:
    """The serial numbers between which a thread computed gradients."""

    thread: threading.Thread
    start: int
    stop: float = math.inf


class _PendingWork:
    """What the next flush must compute. Storages are held weakly, so dead work is freed."""

    def __init__(self) -> None:
        self._storages: list[weakref.ref[Storage]] = []
        self._sweep_at = 4096
        # Calls that check their data must run even if nothing uses their results.
        self.checks: dict[Node, threading.Thread] = {}
        # The writes since the first pending check, to roll back if one fails.
        self.overwritten: list[Overwrite] = []
        # Nodes whose scalars are inputs from the start, by serial number.
        self.hyperparameters: list[range] = []
        self.backward_passes: list[BackwardPass] = []

    def add(self, storage: "Storage") -> None:
        if len(self._storages) >= self._sweep_at:
            self._storages = [weakref.ref(each) for each in self.storages()]
            self._sweep_at = 4096 + 2 * len(self._storages)
        self._storages.append(weakref.ref(storage))

    def note_overwrite(self, storage: "Storage", node: Node, layout: "Layout | None") -> None:
        if node.serial < next(reversed(self.checks)).serial:
            thread = threading.current_thread()
            self.overwritten.append(
                Overwrite(weakref.ref(storage), node, layout, next_serial(), thread)
            )

    def storages(self) -> list["Storage"]:
        alive = (reference() for reference in self._storages)
        return list({each: None for each in alive if each is not None and each.before is not None})

    @property
    def is_empty(self) -> bool:
        return not (self._storages or self.checks or self.backward_passes)

    def forget(self, serial: int) -> None:
        """Drops what is kept about the work before `serial`, which is done or undone."""
        self._storages = [weakref.ref(each) for each in self.storages()]
        self.checks = {check: by for check, by in self.checks.items() if check.serial > serial}
        later = [write for write in self.overwritten if write.serial > serial]
        self.overwritten = later if self.checks else []
        self.hyperparameters = [each for each in self.hyperparameters if each.stop > serial]
        self.backward_passes = [each for each in self.backward_passes if each.stop > serial]


class _Step:
    """The step that is being recorded. `step_boundaries` decides where it ends."""

    def __init__(self) -> None:
        # The user's line that ended the step, or None while it is still open.
        self.ended_at: str | None = None
        self.calls: list[Call] = []
        self.ops = self.uploaded_bytes = 0
        # A flush at a fixed op count would fall at a different place in each loop iteration. So
        # past half the limit, a step ends after one of these calls, each of which was rare in an
        # earlier step that reached the limit.
        self.boundary_calls = WeakSet[Call]()


class _ProgramThread:
    """The state of `program_thread`."""

    def __init__(self) -> None:
        self.is_started = self.is_closed = False
        self.calls: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        # Held until the latest call has returned.
        self.busy = threading.Lock()
        # An interrupted start is retried and may create two threads. Only this lock's holder works.
        self.serving = threading.Lock()


class _Speculation:
    """The state of `speculation`."""

    def __init__(self) -> None:
        # Each recent step's graph number and outputs, newest first.
        self.recent: deque[tuple[Hashable, list[weakref.ref[Buffer]]]] = deque(maxlen=RECENT_STEPS)
        # The last large program's predictor, and how many more steps may precede its next run.
        self.predictor: Callable[[], Predictor | None] = lambda: None
        self.steps_left = 0
        self.guess: SpeculativeRun | None = None


class DeviceState:
    """There is one instance, since PyTorch allows one custom device in a process."""

    def __init__(self) -> None:
        self.lock = interrupts.guarded(_Lock())
        # None until the device is registered.
        self.device: torch.device | None = None
        # PyTorch tells storages apart by address, so each gets a fake one, far from real memory.
        self.next_address = 1 << 56
        self.rng_seed = self.rng_offset = 0

        self.pending = _PendingWork()
        self.step = _Step()
        # The last launch, until its results are collected.
        self.run: Run | None = None
        # Counts launches, so that one can tell that a signal handler flushed in the middle of it.
        self.launches = 0
        self.is_flushing = False
        # Set while `pyxc.jit` needs a function's work to stay one graph. A host read calls it.
        self.refuse_read: Callable[[], None] | None = None
        # The failed checks whose errors have not been raised yet, oldest first.
        self.undelivered: dict[FailedCheck, None] = {}
        # How to undo a replay's writes to donated leaves. The scheduler empties it in the same
        # statement that accepts the replay's results, so an interrupt cannot separate the two.
        self.undo_log: list[UndoEntry] = []

        # In both caches, the least recently used entry comes first.
        self.graph_cache: dict[Hashable, GraphCacheEntry] = {}
        self.bindings: dict[Hashable, Binding] = {}

        self.program_thread = _ProgramThread()
        self.speculation = _Speculation()


device_state = DeviceState()
# These three are never rebound, so the recording hot path can skip an attribute lookup.
lock, pending, step = device_state.lock, device_state.pending, device_state.step
