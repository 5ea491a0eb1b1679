"""Decides which replayed graphs are worth compiling, and compiles them in turn in a worker."""

import abc
import atexit
import threading
import time
from typing import NamedTuple

from pyxc.compiler.compile_requests import Reply, Request, answer
from pyxc.compiler.program import Binary
from pyxc.compiler.worker import IDLE_SECONDS, ManagedWorker, WorkerDied
from pyxc.support import interrupts, processes, stats
from pyxc.support.weak import WeakSet

# The estimate of a compile's duration: a fixed cost, plus a cost for each recorded op.
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_OP = 1.0, 0.015
# A compile starts once its graph's replay time, weighted by its share of all replay time, reaches
# this fraction of the estimate. So a steady loop compiles at once, and a rare shape does not.
_WORTH_COMPILING = 0.05
# A cheap graph is compiled anyway after this many runs, once its age is this many compile times.
_RUNS_OF_A_REGULAR_GRAPH, _AGE_IN_COMPILES = 4, 8
# `finish` starts the compile of any graph with this share of the replays since it first ran.
_WORTH_FINISHING = 0.2
# A killed compile, for example by the OOM killer, says little about its graph. So it is retried
# after a pause, which doubles each time up to the limit.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 30.0, 3600.0


class Usage(NamedTuple):
    runs: int = 0
    seconds: float = 0.0

    def plus(self, seconds: float) -> "Usage":
        return Usage(self.runs + 1, self.seconds + seconds)


class Job(abc.ABC):
    """A potential compile. The queue drops it once nothing else refers to it."""

    def __init__(self, ops: int) -> None:
        self.state = "replayed"
        self.result: Binary | str | None = None
        self.warnings: list[str] = []
        self.usage = Usage()
        self._ops, self._created = ops, time.monotonic()
        self._earlier = _queue.all_replays
        self._pause, self._retry_at = 0.0, 0.0
        _queue.add(self)

    def shares(self) -> tuple[float, float]:
        return shares(self.usage, self._earlier)

    def may_start(self) -> bool:
        return self.state == "replayed" and time.monotonic() >= self._retry_at

    def postpone(self, reason: str) -> None:
        """Schedules a retry. It is called instead of `end` if the compile was killed."""
        if not self._pause:
            self.warnings.append(f"pyxc will try again later to compile a graph: {reason}")
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE_SECONDS), _MAX_PAUSE_SECONDS)
        self._retry_at, self.state = time.monotonic() + self._pause, "replayed"

    def is_worth_compiling(self) -> bool:
        estimate = _COMPILE_SECONDS + _COMPILE_SECONDS_PER_OP * self._ops
        age = time.monotonic() - self._created
        if self.usage.runs >= _RUNS_OF_A_REGULAR_GRAPH and age >= _AGE_IN_COMPILES * estimate:
            return True
        return self.usage.seconds * self.shares()[1] >= _WORTH_COMPILING * estimate

    def note_queued(self) -> None:  # noqa: B027
        pass

    @abc.abstractmethod
    def begin(self) -> Request:
        """Builds the request. Like `end`, it is called on the compile thread."""

    def end(self, reply: Reply) -> None:
        stats.counts.update(reply.counts)
        for phase, spent in reply.seconds.items():
            stats.seconds[phase] += spent
        self.warnings, self.result = reply.warnings, reply.result
        self.state = "failed to compile" if isinstance(reply.result, str) else "compiled"


class _Queue:
    def __init__(self) -> None:
        self.all_replays = Usage()
        self.is_compiling = False
        self._jobs = WeakSet[Job]()
        # A condition's own `with` is Python code, in which an interrupt can leave the lock held.
        self._lock = interrupts.guarded(threading.RLock())
        self._changed = threading.Condition(self._lock)
        self._is_served = False

    def add(self, job: Job) -> None:
        with self._lock:
            self._jobs.add(job)

    def start(self, job: Job) -> None:
        with self._lock:
            job.state = "queued"
            job.note_queued()
            if not self._is_served:
                threading.Thread(target=self._serve, name="pyxc-compiles", daemon=True).start()
                self._is_served = True
            self._changed.notify_all()

    def finish(self) -> None:
        with self._lock:
            for job in self._in_state("replayed"):
                if job.may_start() and max(job.shares()) >= _WORTH_FINISHING:
                    self.start(job)
            # This polls, because nothing notifies it when a queued job is garbage collected.
            while self.is_compiling or self._in_state("queued"):
                self._changed.wait(1)

    def _in_state(self, state: str) -> list[Job]:
        return [job for job in self._jobs if job.state == state]

    def _serve(self) -> None:
        while self._compile_next():
            pass

    def _compile_next(self) -> bool:
        with self._lock:
            if not self._changed.wait_for(lambda: self._in_state("queued"), IDLE_SECONDS):
                _worker.stop_if_idle()
                self._is_served = False
                return False
            job = max(self._in_state("queued"), key=lambda each: each.usage.seconds)
            job.state, self.is_compiling = "compiling", True
        try:
            reply = _worker.call(answer, job.begin())
        except Exception as error:
            was_killed = isinstance(error, WorkerDied) and error.was_killed
            is_from_iree = isinstance(error, WorkerDied)
            reply = Reply(str(error), {}, {}, [], (), is_from_iree, was_killed)
        if reply.was_killed:
            job.postpone(reply.result)
        else:
            job.end(reply)
        with self._lock:
            self.is_compiling = False
            self._changed.notify_all()
        return True


_worker = ManagedWorker()
_queue = _Queue()


def is_available() -> bool:
    """False in a forked child, which has none of the threads that compile and run programs."""
    return _worker.is_open


def is_compiling() -> bool:
    return _queue.is_compiling


def all_replays() -> Usage:
    return _queue.all_replays


def shares(usage: Usage, earlier: Usage) -> tuple[float, float]:
    """The fraction that `usage` makes up of all replays since `earlier`, by count and by time."""
    runs, seconds = (now - then for now, then in zip(all_replays(), earlier, strict=True))
    return usage.runs / max(runs, 1), usage.seconds / max(seconds, 1e-9)


def note_replay(job: Job | None, seconds: float) -> None:
    _queue.all_replays = _queue.all_replays.plus(seconds)
    if job is not None:
        job.usage = job.usage.plus(seconds)
        if job.may_start() and job.is_worth_compiling():
            _queue.start(job)


def finish() -> None:
    """Waits for the compiles under way, and for those of the graphs that keep recurring."""
    _queue.finish()


def _after_fork() -> None:
    global _queue
    _worker.close()
    _queue = _Queue()


# Closing the worker keeps the compile thread from starting another at exit. The worker's own fork
# hook was registered first, so a child has disowned its parent's process before it closes.
atexit.register(_worker.close)
processes.at_fork(after_in_child=_after_fork)
