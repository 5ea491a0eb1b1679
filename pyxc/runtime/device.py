"""The IREE device that programs run on. It lives as long as the process."""

import ctypes
import functools
import os
import threading
from typing import Any

import iree.runtime

from pyxc.errors import PyxcError

# The bindings' type stubs are incomplete.
rt: Any = iree.runtime


class Device:
    def __init__(self, driver: str) -> None:
        # Buffers may outlive the interpreter's last clean-up, which the checker would report.
        rt._binding.disable_leak_checker()
        self.instance = rt.VmInstance()
        self.hal = rt.get_device(driver)
        self.hal_module = rt.create_hal_module(self.instance, self.hal)
        # Programs share one workspace, so they run one at a time.
        self._lock = threading.Lock()
        self._process = os.getpid()
        # Never freed: that waits for IREE's worker threads, which a forked child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def turn(self) -> threading.Lock:
        """Hold this while running anything."""
        if os.getpid() != self._process:
            # IREE's worker threads did not survive the fork, so a call would wait for ever.
            raise PyxcError("pyxc cannot run programs in a forked process; use the spawn method")
        return self._lock


@functools.cache
def device_for(driver: str) -> Device:
    return Device(driver)
