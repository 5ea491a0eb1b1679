"""The devices that programs run on. A device lives as long as the process."""

import abc
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyxc.errors import PyxcError
from pyxc.runtime import threads
from pyxc.runtime.bindings import rt
from pyxc.runtime.buffers import Block, Buffer, pool

# A workspace above this size is freed once this many runs in a row have used under half of it.
_SMALL_WORKSPACE = 256 << 20
_IDLE_RUNS = 1024


class Device(abc.ABC):
    def __init__(self) -> None:
        # Buffers may outlive the interpreter's shutdown, which IREE would report as leaks.
        rt.disable_leak_checker()
        self.instance = rt.VmInstance()
        # Programs share one workspace, so they run one at a time.
        self._lock = threading.RLock()
        self._process = os.getpid()
        # Leaked on purpose: freeing it joins IREE's threads, which a forked child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def turn(self) -> contextlib.AbstractContextManager[Any]:
        """The device's lock, which must be held while running anything."""
        if os.getpid() != self._process:
            # IREE's worker threads did not survive the fork, so a call would wait for ever.
            raise PyxcError("pyxc cannot run programs in a forked process; use the spawn method")
        return self._lock

    @abc.abstractmethod
    def hal_module(self, is_parallel: bool) -> Any:
        """The IREE HAL module to run a program with, given the current number of threads."""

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
        self._workspace, self._idle_runs = Block(1), 0
        # Memory that is imported into one executor can be used by the others too.
        self._hal = self._executor(threads.count())[0]

    def hal_module(self, is_parallel: bool) -> Any:
        return self._executor(threads.count() if is_parallel else 1)[1]

    def new(self, shape: tuple[int, ...], dtype: np.dtype[Any], pooled: bool = True) -> Buffer:
        return Buffer(shape, dtype) if pooled else Buffer.unpooled(shape, dtype)

    def arguments(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[Any]:
        pool.age()
        hal = self._hal
        return [each.view(hal) for each in inputs] + [each.block.handle(hal) for each in outputs]

    def memories(self, buffers: Sequence[Buffer]) -> list[Any]:
        return [each.block.handle(self._hal) for each in buffers]

    def workspace(self, size: int) -> Any:
        held = len(self._workspace.bytes)
        self._idle_runs = 0 if 2 * size > held else self._idle_runs + 1
        if size > held or (self._idle_runs > _IDLE_RUNS and held > _SMALL_WORKSPACE):
            # Free the old workspace first, to make room.
            self._workspace, self._idle_runs = Block(1), 0
            if self.checks_memory:
                require_memory(size)
            self._workspace = Block(size)
        return self._workspace.handle(self._hal)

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


def require_memory(size: int) -> None:
    """Raises `MemoryError` up front, since the OS would overcommit and then kill the process."""
    if size > _SMALL_WORKSPACE:
        import psutil

        if size > (free := psutil.virtual_memory().available):
            raise MemoryError(f"a program's temporaries take {size:,} bytes, and {free:,} are free")


host = functools.cache(Host)
