"""Decides which replayed graphs are worth a compile, and has the worker do one at a time."""

import abc
import atexit
import os
import threading
import time
from typing import NamedTuple

from pyxc.compiler.compile_requests import Reply, Request, answer
from pyxc.compiler.program import Binary
from pyxc.compiler.worker import IDLE_SECONDS, Worker, WorkerDied
from pyxc.support import stats
from pyxc.support.weak import WeakSet

# About how long a compile takes: this much, and this much more for each recorded op.
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_OP = 1.0, 0.015
# A compile starts once its graph's replays, weighted by their share of all replays, have cost this
# part of it. So a steady loop starts one at once, and a shape that seldom recurs does not.
_WORTH_COMPILING = 0.05
# A cheap graph that keeps recurring is compiled once that is a small part of the time it has lived.
_RUNS_OF_A_REGULAR_GRAPH, _AGE_IN_COMPILES = 4, 8
# `finish` starts the compile of any graph with this share of the replays since it first ran.
_WORTH_FINISHING = 0.2
# That a compile was killed, as for want of memory, says little of its graph. So it is tried
# again after a pause, which doubles each time up to the limit.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 30.0, 3600.0


class Usage(NamedTuple):
    runs: int = 0
    seconds: float = 0.0

    def plus(self, seconds: float) -> "Usage":
        return Usage(self.runs + 1, self.seconds + seconds)


class Job(abc.ABC):
    """A compile that may be wanted. It is forgotten once nothing refers to it."""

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
        """It is called in place of `end`, if the compile was cut short."""
        if not self._pause:
            self.warnings.append(f"pyxc will try again later to compile a graph: {reason}")
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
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
        """It is called on the compile thread, as `end` is."""

    def end(self, reply: Reply) -> None:
        stats.counts.update(reply.counts)
        for phase, spent in reply.seconds.items():
            stats.seconds[phase] += spent
        self.warnings, self.result = reply.warnings, reply.result
        self.state = "failed to compile" if isinstance(reply.result, str) else "compiled"


class _Queue:
    def __init__(self, is_open: bool) -> None:
        self.is_open = is_open
        self.all_replays = Usage()
        self.is_compiling = False
        self._jobs = WeakSet[Job]()
        # A condition's own `with` is Python code, in which an interrupt can leave the lock held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._is_served = False
        self._worker: Worker | None = None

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
            # Nothing gives notice when a queued job is forgotten.
            while self.is_compiling or self._in_state("queued"):
                self._changed.wait(1)

    def close(self) -> None:
        with self._lock:
            self.is_open = False
            if self._worker:
                self._worker.kill()

    def disown(self) -> None:
        """In a forked child. The worker watches this connection to see its parent die."""
        if self._worker:
            self._worker.connection.close()

    def _in_state(self, state: str) -> list[Job]:
        return [job for job in self._jobs if job.state == state]

    def _serve(self) -> None:
        while self._compile_next():
            pass

    def _compile_next(self) -> bool:
        with self._lock:
            if not self._changed.wait_for(lambda: self._in_state("queued"), IDLE_SECONDS):
                self._stop_worker()
                self._is_served = False
                return False
            job = max(self._in_state("queued"), key=lambda each: each.usage.seconds)
            job.state, self.is_compiling = "compiling", True
        try:
            reply = self._ask(job.begin())
        except Exception as error:
            was_killed = isinstance(error, WorkerDied) and error.was_killed
            reply = Reply(str(error), {}, {}, [], was_killed=was_killed)
        if reply.was_killed:
            job.postpone(reply.result)
        else:
            job.end(reply)
        with self._lock:
            self.is_compiling = False
            self._changed.notify_all()
        return True

    def _ask(self, request: Request, may_retry: bool = True) -> Reply:
        with self._lock:
            if not self.is_open:
                raise WorkerDied("the program is ending")
            worker = self._worker = self._worker or Worker()
        try:
            return worker.call(answer, request)
        except WorkerDied:
            with self._lock:
                self._stop_worker()
            if not may_retry:
                raise
        return self._ask(request, may_retry=False)

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None


_queue = _Queue(is_open=True)


def is_available() -> bool:
    """False in a forked child, which has none of the threads that compile and run programs."""
    return _queue.is_open


def is_compiling() -> bool:
    return _queue.is_compiling


def all_replays() -> Usage:
    return _queue.all_replays


def shares(usage: Usage, earlier: Usage) -> tuple[float, float]:
    """What part of the replays since `earlier` these are, by number and by time."""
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
    _queue.disown()
    _queue = _Queue(is_open=False)


atexit.register(lambda: _queue.close())
os.register_at_fork(after_in_child=_after_fork)
