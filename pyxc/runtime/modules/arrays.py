"""A caller's arrays: numpy's own, and any that speak DLPack."""

import ctypes
import functools
from typing import Any

import numpy as np

from pyxc.errors import ArgumentError
from pyxc.runtime.buffers import ALIGNMENT, Array, Block, Buffer

_UNSIGNED, _BFLOAT = 1, 4


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  (it teaches numpy the name, and is slow to import)
    return np.dtype(name)


def as_array(given: Any, dtype: str, name: str) -> Array:
    """An array over the same memory."""
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if not hasattr(given, "__dlpack__"):
        kind = type(given).__name__
        raise ArgumentError(f"{name} must be a numpy array or a DLPack object, not {kind}")
    if getattr(given, "is_neg", bool)():
        # PyTorch would export the memory of a lazily negated tensor without negating it.
        given = given.resolve_neg()
    try:
        if dtype == "bfloat16" and (bits := _Bfloat16Bits(given)).is_bfloat16:
            return np.from_dlpack(bits).view(dtype_named(dtype))
        return np.from_dlpack(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} cannot be read through DLPack: {error}") from None


def buffer_of(array: Array) -> Buffer:
    """A buffer for the array, which shares its memory if IREE can read that directly."""
    flags = array.flags
    if array.size and flags.c_contiguous and flags.writeable and not array.ctypes.data % ALIGNMENT:
        return Buffer(array.shape, array.dtype, Block.around(array.reshape(-1).view(np.uint8)))
    return copy_of(array)


def copy_of(array: Array) -> Buffer:
    copy = Buffer.unpooled(array.shape, array.dtype)
    copy.array[...] = array
    return copy


class _Header(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Bfloat16Bits:
    """numpy refuses DLPack's bfloat16, so it is offered the same bits as integers."""

    def __init__(self, tensor: Any) -> None:
        self._capsule = tensor.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address_in = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        header = _Header.from_address(address_in(self._capsule, b"dltensor"))
        self.is_bfloat16 = header.type_code == _BFLOAT
        if self.is_bfloat16:
            header.type_code = _UNSIGNED

    def __dlpack__(self, **options: object) -> Any:
        return self._capsule
