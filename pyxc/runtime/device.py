"""The devices that programs run on. A device lives as long as the process."""

import abc
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from pyxc.errors import PyxcError
from pyxc.runtime import threads
from pyxc.runtime.bindings import rt
from pyxc.runtime.buffers import Block, Buffer, pool
from pyxc.support import interrupts

# A workspace above this size is freed once this many runs in a row have used under half of it.
_SMALL_WORKSPACE = 256 << 20
_IDLE_RUNS = 1024


class Stream(Protocol):
    """Runs one call at a time. A device is its own default stream."""

    def turn(self) -> contextlib.AbstractContextManager[Any]: ...

    def arguments(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[Any]: ...

    def workspace(self, size: int) -> Any: ...


class Device(abc.ABC):
    def __init__(self) -> None:
        # Buffers may outlive the interpreter's shutdown, which IREE would report as leaks.
        rt.disable_leak_checker()
        self.instance = rt.VmInstance()
        # Programs share one workspace, so they run one at a time.
        self._lock = interrupts.guarded(threading.RLock())
        self._process = os.getpid()
        # Leaked on purpose: freeing it joins IREE's threads, which a forked child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def turn(self) -> contextlib.AbstractContextManager[Any]:
        """The device's lock, which must be held while running anything."""
        self.require_same_process()
        return self._lock

    def require_same_process(self) -> None:
        if os.getpid() != self._process:
            # IREE's worker threads did not survive the fork, so a call would wait for ever.
            raise PyxcError("pyxc cannot run programs in a forked process; use the spawn method")

    def stream(self) -> Stream:
        """A stream for one call, which runs beside others if the device can do that."""
        return self

    @abc.abstractmethod
    def hal_module(self, thread_count: int) -> Any:
        """The IREE HAL module to run a program with. Only the CPU has a use for the count."""

    @abc.abstractmethod
    def new(self, shape: tuple[int, ...], dtype: np.dtype[Any], pooled: bool = True) -> Buffer:
        """Allocates an output buffer. Unless it is `pooled`, its array may outlive it."""

    @abc.abstractmethod
    def arguments(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[Any]:
        """IREE's call arguments for these buffers. The caller must hold `turn()`."""

    @abc.abstractmethod
    def memories(self, buffers: Sequence[Buffer]) -> list[Any]:
        """The same for buffers that a program takes without a type."""

    @abc.abstractmethod
    def workspace(self, size: int) -> Any:
        """Memory for a program's temporaries, valid until the next call of this method."""


class Host(Device):
    """The CPU, whose programs work in the buffers' own memory."""

    # The check needs psutil, which an app that only loads modules may not have installed.
    checks_memory = False

    def __init__(self) -> None:
        super().__init__()
        self._executors: dict[int, tuple[Any, Any]] = {}
        self._workspace = _Workspace(self)
        # Those of other streams. There are as many as calls have ever run at once.
        self.spare_workspaces: list[_Workspace] = []
        # Memory that is imported into one executor can be used by the others too.
        self.hal = self._executor(threads.count())[0]

    def stream(self) -> Stream:
        return _HostStream(self)

    def hal_module(self, thread_count: int) -> Any:
        return self._executor(thread_count)[1]

    def new(self, shape: tuple[int, ...], dtype: np.dtype[Any], pooled: bool = True) -> Buffer:
        return Buffer(shape, dtype) if pooled else Buffer.unpooled(shape, dtype)

    def arguments(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[Any]:
        pool.age()
        return _arguments(self.hal, inputs, outputs)

    def memories(self, buffers: Sequence[Buffer]) -> list[Any]:
        return [each.block.handle(self.hal) for each in buffers]

    def workspace(self, size: int) -> Any:
        return self._workspace.of_size(size)

    def _executor(self, thread_count: int) -> tuple[Any, Any]:
        if thread_count not in self._executors:
            # IREE takes the thread count only as a process-wide flag, so it is reset afterwards.
            rt.parse_flags(f"--task_topology_group_count={thread_count}")
            try:
                name = "local-sync" if thread_count == 1 else "local-task"
                hal = rt.create_hal_driver(name).create_default_device()
            finally:
                rt.parse_flags("--task_topology_group_count=0")
            self._executors[thread_count] = hal, rt.create_hal_module(self.instance, hal)
        return self._executors[thread_count]


class _Workspace:
    def __init__(self, host: Host) -> None:
        self._host, self._block, self._idle_runs = host, Block(1), 0

    def of_size(self, size: int) -> Any:
        held = len(self._block.bytes)
        self._idle_runs = 0 if 2 * size > held else self._idle_runs + 1
        if size > held or (self._idle_runs > _IDLE_RUNS and held > _SMALL_WORKSPACE):
            # Free the old memory first, to make room.
            self._block, self._idle_runs = Block(1), 0
            if self._host.checks_memory:
                require_memory(size)
            self._block = Block(size)
        return self._block.handle(self._host.hal)


class _HostStream:
    """It borrows a workspace, and so needs no lock. Its buffers must not be pooled."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @interrupts.contextmanager
    def turn(self) -> Iterator[None]:
        self._host.require_same_process()
        try:
            self._workspace = self._host.spare_workspaces.pop()
        except IndexError:
            self._workspace = _Workspace(self._host)
        try:
            yield
        finally:
            self._host.spare_workspaces.append(self._workspace)

    def arguments(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[Any]:
        return _arguments(self._host.hal, inputs, outputs)

    def workspace(self, size: int) -> Any:
        return self._workspace.of_size(size)


def _arguments(hal: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[Any]:
    return [each.view(hal) for each in inputs] + [each.block.handle(hal) for each in outputs]


def require_memory(size: int) -> None:
    """Raises `MemoryError` up front, since the OS would overcommit and then kill the process."""
    if size > _SMALL_WORKSPACE:
        import psutil

        if size > (free := psutil.virtual_memory().available):
            raise MemoryError(f"a program's temporaries take {size:,} bytes, and {free:,} are free")


host = functools.cache(Host)
