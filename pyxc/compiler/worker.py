"""A Python process that calls functions for this one, and ends with it."""

import atexit
import contextlib
import os
import pickle
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from pyxc.support import interrupts, processes

Result = TypeVar("Result")

# A worker holds a lot of memory, so it exits after being idle this long.
IDLE_SECONDS = 20


class WorkerDied(Exception):
    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        # A killed worker is worth retrying later, whereas a crash would happen again.
        self.was_killed = processes.was_killed(status)


class _Unfinalized:
    """Takes away a finalizer in which an interrupt would be lost. `Worker.stop` does its work."""

    @interrupts.uninterrupted
    def __del__(self) -> None:
        pass


class _Connection(_Unfinalized, Connection):
    pass


class _Process(_Unfinalized, subprocess.Popen[bytes]):
    pass


def _handed_over(end: socket.socket) -> tuple[int | None, dict[str, Any]]:
    """A new process's handle for the socket, if that is not its input, and how to start it."""
    if sys.platform == "win32":
        # A socket is no file there.
        end.set_inheritable(True)
        start = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [end.fileno()]})
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        return end.fileno(), {
            "stdin": subprocess.DEVNULL,
            "startupinfo": start,
            "creationflags": flags,
        }
    return None, {"stdin": end.fileno(), "process_group": 0}


class Worker:
    """A handle to a worker process. It has its own process group, so Ctrl-C does not reach it."""

    def __init__(self, module: str = __name__) -> None:
        self.socket, theirs = socket.socketpair()
        # A default timeout would make them non-blocking.
        for end in (self.socket, theirs):
            end.setblocking(True)
        self.connection = _Connection(self.socket.fileno())
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (`stop` closes it)
        with theirs:
            handle, options = _handed_over(theirs)
            program = f"import {module}, {__name__} as w; w.serve({handle})"
            self._process = _Process(
                [sys.executable, "-P", "-c", program],
                stdout=self._log,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                **options,
            )

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Calls the function in the worker and returns its result. The function must not raise."""
        try:
            self.connection.send((function, arguments))
            reply: Result = self.connection.recv()
        except (EOFError, OSError) as error:
            interrupts.pass_on(error)
            self.kill()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            status = self._process.returncode
            reason = f"its process ended with status {status} {last_words}".rstrip()
            raise WorkerDied(reason, status) from None
        return reply

    def kill(self) -> None:
        """Kills the process and any `iree-compile` that it started."""
        if self._process.returncode is None:
            processes.kill_with_children(self._process.pid)
            self._process.wait()

    def stop(self) -> None:
        self.kill()
        self.socket.close()
        self._log.close()


class ManagedWorker:
    """A `Worker` that starts on first use, and is replaced if it has died or was interrupted.

    Its process is killed at exit, and a forked child starts its own. The hooks for those two events
    keep the instance alive, so create it at module level.
    """

    def __init__(self) -> None:
        self.is_open = True
        self._reset()
        atexit.register(self._kill)
        processes.at_fork(after_in_child=self._disown)

    def _reset(self) -> None:
        # The state lock is not held during a call, so that `close` need not wait for one.
        self._call_lock = interrupts.guarded(threading.RLock())
        self._state_lock = interrupts.guarded(threading.RLock())
        self._idle: Worker | None = None
        self._busy: Worker | None = None

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Like `Worker.call`, but retries once, since the process may have exited while idle."""
        with self._call_lock:
            try:
                return self._call_once(function, *arguments)
            except WorkerDied:
                return self._call_once(function, *arguments)

    def prepare(self, module: str) -> None:
        """Starts the process ahead of a call, and has it import a module. It does not wait."""
        with self._state_lock:
            if self.is_open and not (self._idle or self._busy):
                self._idle = Worker(module)

    def stop_if_idle(self) -> None:
        """Frees the process's memory. The next call starts a new one."""
        with self._state_lock:
            worker, self._idle = self._idle, None
            if worker:
                worker.stop()

    def close(self) -> None:
        """Kills the process. A call in progress, and every later one, raises `WorkerDied`."""
        with self._state_lock:
            self.is_open = False
            self._kill()

    def _call_once(self, function: Callable[..., Result], *arguments: object) -> Result:
        with self._state_lock:
            if not self.is_open:
                raise WorkerDied("the program is ending")
            # An interrupted worker still owes its reply, so only one that has replied is reused.
            worker = self._idle or Worker()
            self._idle, self._busy = None, worker
        try:
            result = worker.call(function, *arguments)
        except BaseException:
            with self._state_lock:
                self._busy = None
                worker.stop()
            raise
        with self._state_lock:
            # A signal handler may have made a call meanwhile, with a worker of its own.
            self.stop_if_idle()
            self._idle, self._busy = worker, None
        return result

    def _kill(self) -> None:
        with self._state_lock:
            self.stop_if_idle()
            if self._busy:
                self._busy.kill()

    def _disown(self) -> None:
        """Closes a forked child's copy of the pipe, whose end tells a worker its parent died."""
        for worker in filter(None, (self._idle, self._busy)):
            worker.socket.close()
        self._reset()


def serve(handle: int | None) -> None:
    connection = Connection(os.dup(sys.stdin.fileno()) if handle is None else handle)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(connection.recv_bytes())
        finally:
            # The user's process is gone, perhaps killed with no chance to clean up.
            processes.kill_with_children(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.suppress(queue.Empty):
        while True:
            function, arguments = pickle.loads(requests.get(timeout=IDLE_SECONDS + 1))
            connection.send(function(*arguments))
