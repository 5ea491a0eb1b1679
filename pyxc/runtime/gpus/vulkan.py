"""What a Vulkan device can do. IREE reports part of it, and the rest comes from Vulkan itself."""

import ctypes
import ctypes.util
import re
import struct
import sys
from typing import Any, NamedTuple

from pyxc.errors import DeviceError
from pyxc.runtime.gpus.cards import Api, Card

_MERITS = {"discrete": 3, "integrated": 2, "cpu": 0}
# Places in `VkPhysicalDeviceFeatures`, which is 55 flags.
_CORE_FEATURES = {"shaderFloat64": 39, "shaderInt64": 40, "shaderInt16": 41}
# Offsets in `VkPhysicalDeviceProperties`.
_VENDOR_AND_DEVICE, _MAX_STORAGE_BUFFER_RANGE, _MAX_SHARED_BYTES, _MAX_THREADS = 8, 324, 512, 528
_MAX_DEVICES = 64
# Kernels index with 32 bits, and a last tile overhangs its tensor.
_MAX_BYTES = 2**31 - 2**20
_SHUFFLE_BIT, _DEVICE_LOCAL_BIT = 0x10, 1
_SUBGROUP_SIZES = (32, 16, 8, 4)
# The machine descriptions beyond the portable one, the best first. A card has as features those
# that it can run. All of them take workgroups of this size.
MACHINES = ("llvmpipe", *(f"vulkan-{size}" for size in _SUBGROUP_SIZES))
_THREADS, _SHARED_BYTES = 256, 32 << 10


class _Limits(NamedTuple):
    features: set[str]
    largest_buffer: int
    shared_bytes: int
    threads: int


class _InstanceRequest(ctypes.Structure):
    """`VkInstanceCreateInfo`. All but its type may be zero."""

    _fields_ = (("type", ctypes.c_uint32), ("rest", ctypes.c_uint64 * 7))


def _describe(driver: Any, entry: dict[str, Any]) -> Card:
    report = driver.dump_device_info(entry["device_id"])
    facts = dict(re.findall(r"^(\w+): (.*)$", report, re.MULTILINE))
    limits = _ask_vulkan(int(facts["vendor_id"], 16), int(facts["device_id"], 16))
    features = limits.features | set(re.findall(r"(\w+)=yes", facts["features"]))
    features |= _machines(facts, limits)
    merit = next((merit for kind, merit in _MERITS.items() if kind in facts["type"]), 1)
    heaps = re.findall(r"\] size=(\d+) flags=(\w+)", report)
    memory = max(int(size) for size, flags in heaps if int(flags, 16) & _DEVICE_LOCAL_BIT)
    card = Card(facts["name"], frozenset(features), merit, _MAX_BYTES, memory=memory)
    if not merit:
        # It reports the least limit on a buffer that Vulkan allows, and has none.
        return card._replace(caveat="is a software driver and no GPU")
    return card._replace(largest_buffer=min(limits.largest_buffer, _MAX_BYTES))


def _machines(facts: dict[str, str], limits: _Limits) -> set[str]:
    """A driver may choose a subgroup size for each kernel, so only the least can be relied on."""
    subgroup = dict(re.findall(r"(\w+)=(\w+)", facts["subgroup"]))
    has_shuffle = int(subgroup["operations"], 16) & _SHUFFLE_BIT
    if not has_shuffle or limits.threads < _THREADS or limits.shared_bytes < _SHARED_BYTES:
        return set()
    if facts["driver"] == "llvmpipe":
        return {"llvmpipe"}
    return {f"vulkan-{n}" for n in _SUBGROUP_SIZES if n <= int(subgroup["minSubgroupSize"])}


def _ask_vulkan(vendor: int, model: int) -> _Limits:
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
                places = (_MAX_STORAGE_BUFFER_RANGE, _MAX_SHARED_BYTES, _MAX_THREADS)
                limits = (struct.unpack_from("I", properties, each)[0] for each in places)
                return _Limits({name for name, at in _CORE_FEATURES.items() if flags[at]}, *limits)
    finally:
        library.vkDestroyInstance(instance, None)
    raise DeviceError("Vulkan does not list a device that IREE found")


API = Api(
    "vulkan",
    "install Vulkan's loader and your GPU's driver for Vulkan 1.3 (on Debian, libvulkan1, and "
    "mesa-vulkan-drivers or nvidia-vulkan-icd)",
    _describe,
)
