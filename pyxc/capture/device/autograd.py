"""Making PyTorch's backward engine work with a device written in Python."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from pyxc.capture.core import torch_internals
from pyxc.capture.core.nodes import next_serial
from pyxc.capture.core.state import BackwardPass, lock, pending
from pyxc.support.interrupts import finish

_swallowed = threading.local()


class DeviceGuard(torch_internals.DeviceGuard):  # type: ignore[misc]
    """The Python device guard, used only on systems that `native_guard` does not support."""

    def type_(self) -> Any:
        # C++ calls this while a hook's exception is pending, and aborts if the call fails. Any C
        # call then raises SystemError from that exception, which is kept to be raised later.
        try:
            threading.get_ident()
            abs(0)
        except SystemError as error:
            _swallowed.error = error.__cause__
        return torch_internals.PRIVATE_DEVICE_TYPE


def guard_engine(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_backward)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _swallowed.error = None
        backward = BackwardPass(threading.current_thread(), next_serial())
        was_multithreaded = torch_internals.is_multithreaded()
        try:
            with lock:
                pending.backward_passes.append(backward)
            # The engine has no thread for a device registered after its first backward pass.
            torch_internals.set_multithreaded(False)
            return run_backward(*args, **kwargs)
        except Exception:
            error, _swallowed.error = _swallowed.error, None
            if error is None:
                raise
        finally:
            try:
                torch_internals.set_multithreaded(was_multithreaded)
            finally:
                finish(lambda: _end(backward))
        raise error

    return guarded


def _end(backward: BackwardPass) -> None:
    with lock:
        backward.stop = next_serial()
        # A backward pass on the CPU records nothing, so no flush would remove its entry.
        if not pending.storages() and backward in pending.backward_passes:
            pending.backward_passes.remove(backward)
