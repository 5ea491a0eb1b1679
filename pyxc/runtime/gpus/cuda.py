"""What a CUDA device can do, from NVIDIA's driver itself."""

import ctypes
import functools
import sys
from typing import Any

from pyxc.errors import DeviceError
from pyxc.runtime.gpus.cards import Api, Card

# Those that IREE compiles for. It fails on any program for sm_90 and sm_100.
ARCHITECTURES = (60, 61, 70, 75, 80, 86, 87, 89, 120, 121)
_MAJOR, _MINOR = 75, 76


def features_of(capability: int) -> frozenset[str]:
    """A program is PTX, which the driver compiles for any card at or above its architecture."""
    return frozenset(f"sm_{each}" for each in ARCHITECTURES if each <= capability)


@functools.cache
def _library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise DeviceError(f"CUDA's {name} failed with error {status}")


def _number_of(entry: dict[str, Any]) -> int:
    """IREE's identifier is CUDA's, plus one."""
    return int(entry["device_id"]) - 1


def _describe(_: Any, entry: dict[str, Any]) -> Card:
    major, minor = ctypes.c_int(), ctypes.c_int()
    for value, attribute in ((major, _MAJOR), (minor, _MINOR)):
        _call("cuDeviceGetAttribute", ctypes.byref(value), attribute, _number_of(entry))
    return Card(entry["name"], features_of(10 * major.value + minor.value))


@functools.cache
def _context(number: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), number)
    return context


def _enter(entry: dict[str, Any]) -> None:
    """IREE makes its context current only in the thread that created the device."""
    _call("cuCtxSetCurrent", _context(_number_of(entry)))


API = Api("cuda", "install NVIDIA's driver, which provides libcuda.so", _describe, _enter)
