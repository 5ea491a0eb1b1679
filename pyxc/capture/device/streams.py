"""Streams and events, for code that was written for CUDA. All work is in one order already."""

import contextlib
import time
from typing import Any, Self

import torch

from pyxc.capture.core import torch_internals
from pyxc.capture.execution import scheduler


class Event:
    """Recording one that keeps time ends the step, and waits for it."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._keeps_time = enable_timing
        self._time: float | None = None

    def record(self, stream: object = None) -> None:
        if self._keeps_time:
            scheduler.flush()
            self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        """In milliseconds."""
        if self._time is None or end._time is None:
            raise ValueError("both events must have enable_timing=True, and have been recorded")
        return (end._time - self._time) * 1e3

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        pass

    def synchronize(self) -> None:
        scheduler.flush()


class Stream(torch.Stream):
    """`Tensor.record_stream` requires this base class, whose methods fail on a Python device."""

    def __new__(cls, device: object = None, priority: int = 0) -> Self:
        kind = torch_internals.PRIVATE_DEVICE_TYPE.value
        return super().__new__(cls, stream_id=0, device_index=0, device_type=kind)

    def __init__(self, device: object = None, priority: int = 0) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        scheduler.flush()

    def record_event(self, event: Any = None) -> Any:
        (event := event or Event()).record()
        return event

    def wait_event(self, event: object) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass


def current_stream(device: object = None) -> Stream:
    return Stream()


def stream(stream: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
