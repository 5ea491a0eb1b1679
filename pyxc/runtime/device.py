"""The IREE device that programs run on. It lives as long as the process."""

import ctypes
import functools
import os
import threading
from typing import Any

from iree._runtime.libs import _runtime

from pyxc.errors import PyxcError
from pyxc.runtime import threads

# The bindings themselves: `iree.runtime` also imports ml_dtypes, which takes over half a second.
rt: Any = _runtime


class Device:
    def __init__(self, driver: str) -> None:
        # Buffers may outlive the interpreter's last clean-up, which the checker would report.
        rt.disable_leak_checker()
        self.instance = rt.VmInstance()
        self._driver = driver
        self._executors: dict[int, tuple[Any, Any]] = {}
        # Programs share one workspace, so they run one at a time.
        self._lock = threading.Lock()
        self._process = os.getpid()
        # Never freed: that waits for IREE's worker threads, which a forked child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        # Buffers are host memory, which the other executors can use as well.
        self.hal = self._executor(threads.count())[0]

    def hal_module(self, thread_count: int) -> Any:
        """The module through which a program runs on this many threads."""
        return self._executor(thread_count)[1]

    def _executor(self, thread_count: int) -> tuple[Any, Any]:
        if thread_count not in self._executors:
            # IREE takes this only as a flag of the whole process, so it is put back.
            rt.parse_flags(f"--task_topology_group_count={thread_count}")
            try:
                name = "local-sync" if thread_count == 1 else self._driver
                hal = rt.create_hal_driver(name).create_default_device()
            finally:
                rt.parse_flags("--task_topology_group_count=0")
            self._executors[thread_count] = hal, rt.create_hal_module(self.instance, hal)
        return self._executors[thread_count]

    def turn(self) -> threading.Lock:
        """Hold this while running anything."""
        if os.getpid() != self._process:
            # IREE's worker threads did not survive the fork, so a call would wait for ever.
            raise PyxcError("pyxc cannot run programs in a forked process; use the spawn method")
        return self._lock


@functools.cache
def device_for(driver: str) -> Device:
    return Device(driver)
