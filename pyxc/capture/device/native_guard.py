"""Answers PyTorch's calls of the device guard without entering Python.

PyTorch asks the guard for its device and stream in destructors, which abort on an exception.
pybind11 runs signal handlers on its way to any method that is written in Python, so no such method
survives Ctrl-C. Every answer is a constant, and one tiny function gives them all.
"""

import ctypes
import mmap
import platform
import struct
import sys

from pyxc.capture.core import native_internals, torch_internals
from pyxc.capture.device import vtables

# Each returns the device type in its first register, and 0 in its second. That is a `DeviceType`,
# a `Device` with index 0, and also that device's default `Stream`.
_TYPE = int(torch_internals.PRIVATE_DEVICE_TYPE)
_CODE = {
    # endbr64; mov eax, TYPE; xor edx, edx; ret
    "x86_64": b"\xf3\x0f\x1e\xfa\xb8" + struct.pack("<I", _TYPE) + b"\x31\xd2\xc3",
    # mov w0, TYPE; mov x1, 0; ret
    "aarch64": struct.pack("<3I", 0x52800000 | _TYPE << 5, 0xD2800001, 0xD65F03C0),
}


def install() -> bool:
    """Patches the guard's vtable. False if this system has to keep the Python guard."""
    code = _CODE.get(platform.machine()) if sys.platform == "linux" else None
    function = code and _executable(code)
    if not function:
        return False
    slots = dict.fromkeys(native_internals.GUARD_SLOTS.values(), function)
    vtables.override(native_internals.address_of_device_guard(), slots)
    return True


def _executable(code: bytes) -> int | None:
    page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    page.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    place, size = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if ctypes.CDLL(None).mprotect(place, size, mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    vtables.keep_for_ever(page)
    return address
