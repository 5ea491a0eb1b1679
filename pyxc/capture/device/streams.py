"""Streams and events, for code that was written for CUDA. All work is in one order already."""

import contextlib
from typing import Any, Self

import torch

from pyxc.capture.core import torch_internals
from pyxc.capture.execution import scheduler


class Event(torch.cpu.Event):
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
        return event or Event()

    def wait_event(self, event: object) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass


def current_stream(device: object = None) -> Stream:
    return Stream()


def stream(stream: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
