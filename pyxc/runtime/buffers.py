"""Device memory. On the CPU target it is aligned host memory that IREE uses directly."""

import functools
import math
from collections import defaultdict, deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyxc.runtime.device import Device, rt

Array = NDArray[Any]

ALIGNMENT = 64
# Fresh memory costs a page fault every 4 KB, so freed blocks wait for the next step to reuse them.
_POOL_BYTES = 1 << 30
_POOL_RUNS = 16

_ELEMENT_TYPES = {
    "bool": rt.HalElementType.BOOL_8,
    "uint8": rt.HalElementType.UINT_8,
    "int8": rt.HalElementType.INT_8,
    "int16": rt.HalElementType.INT_16,
    "int32": rt.HalElementType.INT_32,
    "int64": rt.HalElementType.INT_64,
    "float16": rt.HalElementType.FLOAT_16,
    "bfloat16": rt.HalElementType.BFLOAT_16,
    "float32": rt.HalElementType.FLOAT_32,
    "float64": rt.HalElementType.FLOAT_64,
}


@functools.cache
def _element_type(dtype: np.dtype[Any]) -> Any:
    return _ELEMENT_TYPES[dtype.name]


class Block:
    """Aligned memory, and IREE's handle to it once it has needed one."""

    __slots__ = ("_handle", "address", "bytes")

    def __init__(self, size: int) -> None:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % ALIGNMENT
        self.address: int = raw.ctypes.data + start
        self.bytes: Array = raw[start : start + size]
        self._handle = None

    @classmethod
    def around(cls, aligned: Array) -> "Block":
        block = cls.__new__(cls)
        block.bytes, block.address, block._handle = aligned, aligned.ctypes.data, None
        return block

    def handle(self, device: Device) -> Any:
        if self._handle is None:
            # The default access does not let IREE copy or fill into the memory.
            capsule, access = self.bytes.__dlpack__(), int(rt.MemoryAccess.ALL)
            self._handle = device.hal.from_dlpack_capsule(
                capsule, memory_access=access
            ).get_buffer()
        return self._handle


class _Pool:
    """Free blocks by size. One that goes unused for a few runs returns to the system."""

    def __init__(self) -> None:
        self._free: defaultdict[int, deque[tuple[int, Block]]] = defaultdict(deque)
        # Kept here, since buffers die after the module's names at exit.
        self._room = _POOL_BYTES
        self._run = 0

    def take(self, size: int) -> Block:
        try:
            _, block = self._free[size].pop()
        except IndexError:
            return Block(size)
        self._room += size
        return block

    def give(self, block: Block) -> None:
        size = len(block.bytes)
        if size <= self._room:
            self._room -= size
            self._free[size].append((self._run, block))

    def age(self) -> None:
        self._run += 1
        if self._run % _POOL_RUNS:
            return
        for size, blocks in list(self._free.items()):
            while blocks and blocks[0][0] < self._run - _POOL_RUNS:
                blocks.popleft()
                self._room += size
            if not blocks:
                del self._free[size]


pool = _Pool()


class Buffer:
    """A row-major tensor with memory of its own. Once filled, it never changes.

    Its memory is reused when it dies, so `array` must not be kept longer than the buffer.
    """

    __slots__ = ("__weakref__", "_pool", "_view", "block", "dtype", "shape", "twin")

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], lent: Block | None = None
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        # The same elements as a CPU tensor, for the layer that knows PyTorch.
        self.twin: Any = None
        self._view = None
        self._pool = None
        self.block = lent or pool.take(max(1, math.prod(shape)) * dtype.itemsize)
        self._pool = None if lent else pool

    def __del__(self) -> None:
        if self._pool is not None:
            self._pool.give(self.block)

    @classmethod
    def copy_of(cls, array: Array) -> "Buffer":
        buffer = cls(array.shape, array.dtype)
        buffer.array[...] = array
        return buffer

    @classmethod
    def unpooled(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Buffer":
        """Its memory lives as long as any array over it."""
        return cls(shape, dtype, Block(max(1, math.prod(shape)) * dtype.itemsize))

    @staticmethod
    def scalar(number: float, dtype: np.dtype[Any]) -> "Buffer":
        # The two zeros are equal as keys.
        return _scalar(number, dtype, number == 0 and math.copysign(1, number))

    @property
    def array(self) -> Array:
        return np.ndarray(self.shape, self.dtype, self.block.bytes)

    def view(self, device: Device) -> Any:
        if self._view is None:
            shape, dtype = self.shape, self.dtype
            if dtype.kind == "c":
                # Programs take a complex number as a pair of floats.
                shape, dtype = (*shape, 2), np.finfo(dtype).dtype
            self._view = rt.HalBufferView(self.block.handle(device), shape, _element_type(dtype))
        return self._view


@functools.lru_cache(maxsize=256)
def _scalar(number: float, dtype: np.dtype[Any], _sign: float) -> Buffer:
    """An optimizer passes the same few numbers for each of its parameters."""
    buffer = Buffer((), dtype)
    with np.errstate(over="ignore"):
        buffer.array[()] = number
    return buffer
