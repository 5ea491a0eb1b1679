"""A Python process that calls functions for this one, and ends with it."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from pyxc.support import interrupts

Result = TypeVar("Result")

# A worker holds much memory, so it ends when it has been idle this long.
IDLE_SECONDS = 20


class WorkerDied(Exception):
    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        # A crash, on the other hand, would happen again.
        self.was_killed = -status in (signal.SIGKILL, signal.SIGTERM)


class Worker:
    """The user's end. The process leads a group of its own, which Ctrl-C does not reach."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (`stop` closes it)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "import pyxc.compiler.worker as w; w.serve()"],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,
            )

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """What the function returns there. It must not raise."""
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
        """Ends the process and the compiler under it."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def stop(self) -> None:
        self.kill()
        self.connection.close()
        self._log.close()


def serve() -> None:
    connection = Connection(os.dup(sys.stdin.fileno()))
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(connection.recv_bytes())
        finally:
            # The user's process is gone, perhaps killed with no chance to clean up.
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.suppress(queue.Empty):
        while True:
            function, arguments = pickle.loads(requests.get(timeout=IDLE_SECONDS + 1))
            connection.send(function(*arguments))
