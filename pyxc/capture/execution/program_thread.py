"""The thread on which programs run while Python records the next step.

It does not use `concurrent.futures`, which takes its locks in Python code, where an interrupt can
leave one held.
"""

import atexit
import functools
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pyxc.capture.core.state import device_state, lock
from pyxc.support import interrupts

Result = TypeVar("Result")

_state = device_state.program_thread


class Future(Generic[Result]):
    """A call on the program thread. It starts when asked to, or else when it is waited for."""

    _result: Result

    def __init__(self, function: Callable[..., Result], *arguments: Any) -> None:
        self._call: Callable[[], Result] | None = functools.partial(function, *arguments)
        self._error: BaseException | None = None
        self._is_queued = False
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def start(self) -> None:
        """Queues the call. An interrupted start may queue it twice, but it still runs once."""
        if self._is_queued:
            return
        _start_thread()
        _state.busy = self._unfinished
        _state.calls.put(self)
        self._is_queued = True

    def wait(self) -> None:
        self.start()
        with interrupts.guarded(self._unfinished):
            pass

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def result(self) -> Result:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._result

    def _run(self) -> "threading.Lock | None":
        """Returns the lock that its waiters wait for, if this was the first run."""
        call, self._call = self._call, None
        if call is None:
            return None
        try:
            self._result = call()
        except BaseException as error:
            self._error = error
        return self._unfinished


def _start_thread() -> None:
    if not _state.is_started:
        threading.Thread(target=_serve, name="pyxc-programs", daemon=True).start()
        _state.is_started = True


def is_available() -> bool:
    """False once the interpreter is shutting down.

    `Thread.is_alive` would tell too, but an interrupt inside it marks the thread as ended for good.
    """
    if not (_state.is_started or _state.is_closed):
        with interrupts.suppress(RuntimeError):
            _start_thread()
    return _state.is_started and not _state.is_closed


def submit(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    future = Future(function, *arguments)
    future.start()
    return future


def wait_until_idle() -> None:
    if not lock.is_refused:
        with interrupts.guarded(_state.busy):
            pass


def _serve() -> None:
    lock.refuse_this_thread()
    with _state.serving:
        while True:
            # The future is dropped before the release, so that its buffers are freed before any
            # waiter wakes.
            if unfinished := _state.calls.get()._run():
                unfinished.release()


@atexit.register
def _close() -> None:
    """Waits for the running program, since killing a thread inside IREE aborts the process."""
    _state.is_closed = True
    wait_until_idle()
