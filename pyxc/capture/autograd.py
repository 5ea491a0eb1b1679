"""Making PyTorch's backward engine work with a device written in Python."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture import torch_internals
from pyxc.capture.storage import pending

_swallowed = threading.local()


class DeviceGuard(torch_internals.DeviceGuard):  # type: ignore[misc]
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
        pending.backward_passes += 1
        try:
            # The engine has no thread for a device registered after its first backward pass.
            with torch.autograd.set_multithreading_enabled(False):
                return run_backward(*args, **kwargs)
        except Exception:
            error, _swallowed.error = _swallowed.error, None
            if error is None:
                raise
        finally:
            pending.backward_passes -= 1
            pending.has_gradients = bool(pending.storages())
        raise error

    return guarded
