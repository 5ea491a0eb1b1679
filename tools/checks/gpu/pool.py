"""Runs processes side by side until a deadline, and lets one have the machine to be timed."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[3]
# It starts a line that is an event, and not part of the job's log.
MARK = "@event "
LONGEST_TURN_SECONDS = 30


@dataclass(eq=False)
class Job:
    """A run of Python. After an event called `ready`, it waits for a line and then runs alone."""

    name: str
    arguments: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)
    log: deque[str] = field(default_factory=lambda: deque(maxlen=200))
    has_started: bool = False
    # It stays None for a job that the deadline ends.
    status: int | None = None

    def last(self, event: str) -> dict[str, Any] | None:
        return next((each for each in reversed(self.events) if each["event"] == event), None)


class Pool:
    def __init__(self, size: int, deadline: float, on_change: Callable[[Job], None]) -> None:
        """`on_change` hears of each event and each end. It may add to `waiting`."""
        self.waiting: deque[Job] = deque()
        self._size, self._deadline, self._on_change = size, deadline, on_change
        self._running: dict[Job, subprocess.Popen[str]] = {}
        self._lines: queue.SimpleQueue[tuple[Job, str | None]] = queue.SimpleQueue()
        self._ready: deque[Job] = deque()
        self._alone: Job | None = None
        self._turn_ends = 0.0
        self._paused: list[psutil.Process] = []

    def run(self, jobs: Iterable[Job]) -> None:
        self.waiting += jobs
        try:
            while (self.waiting or self._running) and time.monotonic() < self._deadline:
                self._start_what_may_run()
                with contextlib.suppress(queue.Empty):
                    self._take(*self._lines.get(timeout=0.2))
        finally:
            for job in list(self._running):
                self._kill(job)
            for process in self._running.values():
                # One that is stuck in a driver may never end.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
            self._running.clear()
            self._resume()

    def _start_what_may_run(self) -> None:
        if self._alone:
            if time.monotonic() > self._turn_ends:
                self._alone.log.append(f"timing it took over {LONGEST_TURN_SECONDS} s")
                self._kill(self._alone)
                self._resume()
        elif self._ready:
            self._give_turn(self._ready.popleft())
        else:
            while self.waiting and len(self._running) < self._size:
                self._start(self.waiting.popleft())

    def _start(self, job: Job) -> None:
        job.has_started = True
        self._running[job] = process = subprocess.Popen(
            [sys.executable, "-u", *job.arguments],
            cwd=ROOT,
            env=os.environ | job.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        )
        threading.Thread(target=self._read, args=(job, process), daemon=True).start()

    def _read(self, job: Job, process: "subprocess.Popen[str]") -> None:
        with contextlib.suppress(BrokenPipeError), process:
            for line in process.stdout:
                self._lines.put((job, line.rstrip()))
        self._lines.put((job, None))

    def _take(self, job: Job, line: str | None) -> None:
        if job not in self._running:
            return
        if line is None:
            job.status = self._running.pop(job).wait()
        elif line.startswith(MARK):
            job.events.append(json.JSONDecoder().raw_decode(line.removeprefix(MARK))[0])
            if job.events[-1]["event"] == "ready":
                self._ready.append(job)
        else:
            job.log.extend([line] if line else [])
            return
        if job is self._alone and (line is None or job.events[-1]["event"] != "ready"):
            self._resume()
        self._on_change(job)

    def _give_turn(self, job: Job) -> None:
        if job not in self._running:
            return
        self._alone, self._turn_ends = job, time.monotonic() + LONGEST_TURN_SECONDS
        self._paused = [p for other in self._running if other is not job for p in self._tree(other)]
        _send(self._paused, signal.SIGSTOP)
        # If it has died, its end is on the way.
        with contextlib.suppress(BrokenPipeError, ValueError):
            print(file=self._running[job].stdin, flush=True)

    def _resume(self) -> None:
        _send(self._paused, signal.SIGCONT)
        self._alone, self._paused = None, []

    def _kill(self, job: Job) -> None:
        _send(self._tree(job), signal.SIGKILL)

    def _tree(self, job: Job) -> list[psutil.Process]:
        """pyxc's workers lead process groups of their own."""
        if self._running[job].returncode is not None:
            return []
        try:
            process = psutil.Process(self._running[job].pid)
            return [process, *process.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
