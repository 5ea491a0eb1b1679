"""PyTorch's C++ objects, where pyxc reads or writes their memory."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.core.torch_internals import PRIVATE_DEVICE_TYPE

_C: Any = torch._C

# The virtual functions of `DeviceGuardImplInterface` that would call the guard's `type_`.
GUARD_SLOTS = {
    "type": 0,
    "exchangeDevice": 1,
    "getDevice": 2,
    "getStream": 5,
    "getNewStream": 8,
    "exchangeStream": 9,
}
# `getPinnedMemoryAllocator` among those of `AcceleratorHooksInterface`.
PINNED_ALLOCATOR_SLOT = 12


def memory_writer() -> Callable[[Any, tuple[int, int]], None]:
    """A function that writes an address and a size into a storage's `StorageImpl`."""
    words, marks = ctypes.c_uint64 * 8, (0x5EED << 40, 0xC0FFEE)
    sample = _C._construct_storage_from_data_pointer(marks[0], torch.device("cpu"), marks[1])
    address_at, size_at = map(list(words.from_address(sample._cdata)).index, marks)

    def write(memory: Any, place: tuple[int, int]) -> None:
        fields = words.from_address(memory._cdata)
        fields[address_at], fields[size_at] = place

    return write


# Together these give a storage an address, which is never read, and a size in bytes.
memory_at: Callable[[int, torch.device | None, int], Any]
swap_memory: Callable[[Any, Any], None]
if hasattr(_C.StorageBase, "_swap_data_ptr_"):
    memory_at, swap_memory = _C._construct_storage_from_data_pointer, _C.StorageBase._swap_data_ptr_
else:
    # Before torch 2.12, no call gives a storage another address, or resizes one on this device.
    memory_at, swap_memory = lambda address, _, size: (address, size), memory_writer()


def address_of_device_guard() -> int:
    registry = (ctypes.c_size_t * (int(PRIVATE_DEVICE_TYPE) + 1)).in_dll(
        ctypes.CDLL(_C.__file__), "_ZN3c104impl26device_guard_impl_registryE"
    )
    return int(registry[-1])


def addresses_for_pinning() -> tuple[int, int, int]:
    """Of the device's hooks, of a function that gives a spare CPU allocator, and of that."""
    library = ctypes.CDLL(_C.__file__)
    hooks = library["_ZN2at6detail19getPrivateUse1HooksEv"]
    allocator = library["_ZN3c1028GetDefaultMobileCPUAllocatorEv"]
    hooks.restype = allocator.restype = ctypes.c_size_t
    return hooks(), ctypes.c_size_t.from_buffer(allocator).value, allocator()


def allocator_test(sample: Any, allocator: int) -> Callable[[Any], bool]:
    """A test of whether a storage has that allocator, as the sample does."""
    words = ctypes.c_size_t * 16
    at = next(i for i, x in enumerate(words.from_address(sample._cdata)) if x == allocator)
    return lambda memory: bool(words.from_address(memory._cdata)[at] == allocator)
