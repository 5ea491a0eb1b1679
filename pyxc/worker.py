"""The process that lowers, optimizes and compiles graphs while the user's program runs on.

A thread would hold the interpreter's lock, and slow the user's loop fivefold.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from pyxc import tally
from pyxc.settings import config


class Request(NamedTuple):
    recorded: str
    default_dtype: str
    settings: dict[str, Any]


class Reply(NamedTuple):
    """`result` is a `Binary`, or the reason why there is none."""

    result: Any
    counts: dict[str, int]
    seconds: dict[str, float]
    warnings: list[str]


class WorkerDied(Exception):
    pass


class Worker:
    """The user's end. The process leads a group of its own, which Ctrl-C does not reach."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (`stop` closes it)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "import pyxc.worker as w; w.serve()"],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,
            )

    def ask(self, request: Request) -> Reply:
        try:
            self.connection.send(request)
            reply: Reply = self.connection.recv()
        except (EOFError, OSError):
            self.kill()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            status = self._process.returncode
            raise WorkerDied(f"its process ended with status {status} {last_words}") from None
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
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(connection.recv())
        finally:
            # The user's process is gone, perhaps killed with no chance to clean up.
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    # Below the user's loop, but not so far that a busy machine starves it.
    os.nice(8)
    while True:
        connection.send(_answer(requests.get()))


def _answer(request: Request) -> Reply:
    # The user's process imports this module too, and must not wait for these.
    import torch

    from pyxc import pipeline
    from pyxc.ir.text import parse
    from pyxc.program import compile_graph

    for name, value in request.settings.items():
        setattr(config, name, value)
    torch.set_default_dtype(getattr(torch, request.default_dtype))
    tally.counts.clear()
    tally.seconds.clear()
    with warnings.catch_warnings(record=True) as caught:
        try:
            with tally.timing("passes"):
                optimized = pipeline.optimize(parse(request.recorded))
            result: Any = compile_graph(optimized, config.target)
        except Exception as error:
            result = str(error) or type(error).__name__
    ours = [str(each.message) for each in caught if str(each.message).startswith("pyxc ")]
    return Reply(result, dict(tally.counts), dict(tally.seconds), ours)
