"""The IREE device that programs run on. It lives as long as the process."""

import functools
import threading
from typing import Any

import iree.runtime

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
        self.lock = threading.Lock()


@functools.cache
def device_for(driver: str) -> Device:
    return Device(driver)
