"""What a Vulkan device can do. IREE reports part of it, and the rest comes from Vulkan itself."""

import ctypes
import ctypes.util
import re
import struct
import sys
from typing import Any

from pyxc.errors import DeviceError
from pyxc.runtime.gpus.cards import Api, Card

_MERITS = {"discrete": 3, "integrated": 2, "cpu": 0}
# Places in `VkPhysicalDeviceFeatures`, which is 55 flags.
_CORE_FEATURES = {"shaderFloat64": 39, "shaderInt64": 40, "shaderInt16": 41}
# Offsets in `VkPhysicalDeviceProperties`.
_VENDOR_AND_DEVICE, _MAX_STORAGE_BUFFER_RANGE, _MAX_WORKGROUPS = 8, 324, 516
_MAX_DEVICES = 64
# IREE's kernels index with 32 bits.
_MAX_BYTES = 2**31 - 1
_FEW_WORKGROUPS = (
    "promises only 65,535 workgroups in a kernel. IREE asks for more with tensors of over two "
    "million elements, so check such work with PYXC_CHECK=1"
)


class _InstanceRequest(ctypes.Structure):
    """`VkInstanceCreateInfo`. All but its type may be zero."""

    _fields_ = (("type", ctypes.c_uint32), ("rest", ctypes.c_uint64 * 7))


def _describe(driver: Any, entry: dict[str, Any]) -> Card:
    report = driver.dump_device_info(entry["device_id"])
    facts = dict(re.findall(r"^(\w+): (.*)$", report, re.MULTILINE))
    core, largest, workgroups = _ask_vulkan(
        int(facts["vendor_id"], 16), int(facts["device_id"], 16)
    )
    features = frozenset(core | set(re.findall(r"(\w+)=yes", facts["features"])))
    merit = next((merit for kind, merit in _MERITS.items() if kind in facts["type"]), 1)
    name = facts["name"]
    if not merit:
        # It reports the least limits that Vulkan allows, and has none.
        return Card(name, features, merit, _MAX_BYTES, "is a software driver and no GPU")
    caveat = _FEW_WORKGROUPS if workgroups <= 65535 else None
    return Card(name, features, merit, min(largest, _MAX_BYTES), caveat)


def _ask_vulkan(vendor: int, model: int) -> tuple[set[str], int, int]:
    library = ctypes.CDLL(
        "libvulkan.so.1"
        if sys.platform == "linux"
        else ctypes.util.find_library("vulkan") or "vulkan-1"
    )
    instance, count = ctypes.c_void_p(), ctypes.c_uint32(_MAX_DEVICES)
    if library.vkCreateInstance(ctypes.byref(_InstanceRequest(1)), None, ctypes.byref(instance)):
        raise DeviceError("Vulkan could not be started")
    try:
        handles = (ctypes.c_void_p * _MAX_DEVICES)()
        library.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
        for handle in map(ctypes.c_void_p, handles[: count.value]):
            properties, flags = (ctypes.c_uint64 * 256)(), (ctypes.c_uint32 * 55)()
            library.vkGetPhysicalDeviceProperties(handle, properties)
            if struct.unpack_from("II", properties, _VENDOR_AND_DEVICE) == (vendor, model):
                library.vkGetPhysicalDeviceFeatures(handle, flags)
                (largest,) = struct.unpack_from("I", properties, _MAX_STORAGE_BUFFER_RANGE)
                (workgroups,) = struct.unpack_from("I", properties, _MAX_WORKGROUPS)
                core = {name for name, place in _CORE_FEATURES.items() if flags[place]}
                return core, largest, workgroups
    finally:
        library.vkDestroyInstance(instance, None)
    raise DeviceError("Vulkan does not list a device that IREE found")


API = Api(
    "vulkan",
    "install Vulkan's loader and your GPU's driver for Vulkan 1.3 (on Debian, libvulkan1, and "
    "mesa-vulkan-drivers or nvidia-vulkan-icd)",
    _describe,
)
