"""What a CUDA device can do, from NVIDIA's driver itself."""

import contextlib
import ctypes
import functools
import sys
from typing import Any

from pyxc.errors import DeviceError
from pyxc.runtime.gpus import aliases
from pyxc.runtime.gpus.cards import Api, Card

_OLDEST_DRIVER = 11060
# The architectures that IREE's flag accepts, which excludes sm_90 and sm_100. Each has the first
# CUDA version whose driver can read the PTX that IREE generates for it.
ARCHITECTURES = {
    **dict.fromkeys((60, 61, 70, 75, 80, 86, 87), _OLDEST_DRIVER),
    89: 12040,
    120: 12080,
    121: 12090,
}
_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_MAJOR, _MINOR = 75, 76


def features_of(capability: int, driver: int = sys.maxsize) -> frozenset[str]:
    """A program is PTX, which the driver compiles for any card at or above its architecture."""
    return frozenset(
        f"sm_{each}"
        for each, version in ARCHITECTURES.items()
        if each <= capability and version <= driver
    )


def _prepare() -> None:
    """IREE opens `libcuda.so`, which many containers lack, and which may be a toolkit's stub."""
    if sys.platform == "linux":
        # If there is no driver, IREE says so.
        with contextlib.suppress(OSError):
            _library()
            aliases.load_as("libcuda.so", _LIBRARY)


@functools.cache
def _library() -> Any:
    return ctypes.CDLL(_LIBRARY)


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise DeviceError(f"CUDA's {name} failed with error {status}")


def _number_of(entry: dict[str, Any]) -> int:
    """IREE's identifier is CUDA's, plus one."""
    return int(entry["device_id"]) - 1


def _describe(_: Any, entry: dict[str, Any]) -> Card:
    major, minor, driver = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    _call("cuDriverGetVersion", ctypes.byref(driver))
    if driver.value < _OLDEST_DRIVER:
        raise DeviceError(
            f"NVIDIA's driver is for CUDA {driver.value // 1000}.{driver.value % 1000 // 10}, "
            "and pyxc needs 11.6 or later; update the driver"
        )
    for value, attribute in ((major, _MAJOR), (minor, _MINOR)):
        _call("cuDeviceGetAttribute", ctypes.byref(value), attribute, _number_of(entry))
    _call("cuDeviceTotalMem_v2", ctypes.byref(memory := ctypes.c_size_t()), _number_of(entry))
    features = features_of(10 * major.value + minor.value, driver.value)
    return Card(entry["name"], features, memory=memory.value)


@functools.cache
def _context(number: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), number)
    return context


def _enter(entry: dict[str, Any]) -> None:
    """IREE makes its context current only in the thread that created the device."""
    _call("cuCtxSetCurrent", _context(_number_of(entry)))


API = Api(
    "cuda", "install NVIDIA's driver, which provides libcuda.so.1", _describe, _enter, _prepare
)
