"""The thread on which programs run while Python records the next step.

`concurrent.futures` takes its locks in Python code, where an interrupt can leave one held.
"""

import atexit
import queue
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pyxc.capture.core.storage import lock

Result = TypeVar("Result")


class Future(Generic[Result]):
    _result: Result

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def wait(self) -> None:
        with self._unfinished:
            pass

    def result(self) -> Result:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._result

    def _run(self, function: Callable[..., Result], *arguments: Any) -> None:
        try:
            self._result = function(*arguments)
        except BaseException as error:
            self._error = error


class _Thread:
    is_started = False
    calls: "queue.SimpleQueue[tuple[Future[Any], tuple[Any, ...]]]" = queue.SimpleQueue()
    # Held until the latest call has returned.
    busy = threading.Lock()
    # An interrupted start is tried again, and may then have made two threads.
    serving = threading.Lock()


def submit(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    if not _Thread.is_started:
        threading.Thread(target=_serve, name="pyxc-programs", daemon=True).start()
        _Thread.is_started = True
    future: Future[Result] = Future()
    _Thread.busy = future._unfinished
    _Thread.calls.put((future, (function, *arguments)))
    return future


def wait_until_idle() -> None:
    if not lock.is_refused:
        with _Thread.busy:
            pass


def _serve() -> None:
    lock.refuse_this_thread()
    with _Thread.serving:
        while True:
            future, call = _Thread.calls.get()
            future._run(*call)
            unfinished = future._unfinished
            # Their buffers are free by the time that anyone knows of the end.
            del future, call
            unfinished.release()


# A thread that is killed inside IREE aborts the process.
atexit.register(wait_until_idle)
