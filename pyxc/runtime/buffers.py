"""Tensors in aligned host memory, which IREE uses directly on the CPU."""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyxc.errors import PyxcError
from pyxc.runtime.bindings import rt, typed_view
from pyxc.support.interrupts import uninterrupted
from pyxc.support.usage import Charge

Array = NDArray[Any]
Memory = TypeVar("Memory")

ALIGNMENT = 64
# Fresh memory costs a page fault every 4 KB, so freed blocks wait for the next step to reuse them.
_POOL_BYTES = 1 << 30
_POOL_RUNS = 16


class Block:
    """Aligned memory, with IREE's handle to it, which is created on first use.

    `whole` is the allocation, and `bytes` is the part of it that is in use.
    """

    __slots__ = ("_handle", "address", "bytes", "view", "whole")

    def __init__(self, size: int, allocate: Callable[..., Array] = np.empty) -> None:
        raw = allocate(size + ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % ALIGNMENT
        self.address: int = raw.ctypes.data + start
        # An empty slice would keep the address of `raw`, which IREE refuses as unaligned.
        self.whole: Array = raw[start : start + max(size, 1)]
        self.bytes, self._handle = self.whole, None
        # Caches IREE's buffer view, with the shape and dtype that it was made for.
        self.view: tuple[Any, Any, Any] = (None, None, None)

    @classmethod
    def around(cls, aligned: Array) -> "Block":
        block = cls.__new__(cls)
        block.bytes = block.whole = aligned
        block.address, block._handle, block.view = aligned.ctypes.data, None, (None, None, None)
        return block

    def handle(self, hal: Any) -> Any:
        if self._handle is None:
            # The default access does not let IREE copy or fill into the memory.
            capsule, access = self.whole.__dlpack__(), int(rt.MemoryAccess.ALL)
            self._handle = hal.from_dlpack_capsule(capsule, memory_access=access).get_buffer()
        return self._handle


class Pool(Generic[Memory]):
    """Free lists by size. A block that goes unused for a few runs is returned to the system."""

    def __init__(self, allocate: Callable[[int], Memory], room: int = _POOL_BYTES) -> None:
        self._allocate = allocate
        self._free: defaultdict[int, deque[tuple[int, Memory]]] = defaultdict(deque)
        # An attribute, because at exit buffers may be finalized after the module's globals.
        self._room = room
        self._run = 0

    def take(self, size: int) -> Memory:
        if blocks := self._free[size]:
            self._room += size
            return blocks.pop()[1]
        return self._allocate(size)

    @uninterrupted
    def give(self, block: Memory, size: int) -> None:
        """Returns a block to the pool. Finalizers use this, so it makes no interruptible call."""
        if size <= self._room:
            self._room -= size
            self._free[size] += ((self._run, block),)

    def age(self) -> None:
        self._run += 1
        if self._run % _POOL_RUNS == 0:
            self.release(self._run - _POOL_RUNS)

    def release(self, freed_before: float = math.inf) -> None:
        for size, blocks in list(self._free.items()):
            while blocks and blocks[0][0] < freed_before:
                self._room += size
                blocks.popleft()
            if not blocks:
                del self._free[size]


pool = Pool(Block)


def size_class(size: int) -> int:
    """Rounds up by at most an eighth, so that a tensor whose size changes finds a free block."""
    grain = 1 << max(6, size.bit_length() - 4)
    return -(-size // grain) * grain


class Buffer:
    """A row-major tensor with memory of its own. Once filled, it changes only if donated.

    Its memory is reused when it dies, so `array` must not be kept longer than the buffer.
    """

    __slots__ = ("__weakref__", "_pool", "block", "charge", "dtype", "on_gpu", "shape", "twin")

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], lent: Block | None = None
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        # A cached CPU tensor over the same elements, for the layer that knows PyTorch.
        self.twin: Any = None
        # Its copy in a GPU's memory, once a program there has needed one.
        self.on_gpu: Any = None
        self._pool = None
        self.charge: Charge | None = None
        if lent:
            self.block = lent
            return
        size = (math.prod(shape) or 1) * dtype.itemsize
        self.block = block = pool.take(size_class(size))
        if len(block.bytes) != size:
            block.bytes = block.whole[:size]
        self._pool = pool

    @uninterrupted
    def __del__(self) -> None:
        try:
            home = self._pool
        except AttributeError:
            # Its constructor was interrupted.
            return
        if home is not None:
            home.give(self.block, self.block.whole.size)

    @property
    def is_pooled(self) -> bool:
        """Whether it is the only owner of its memory, and so could donate that."""
        return self._pool is not None and self.on_gpu is None

    def count(self) -> None:
        """Counts it among the memory of the device's tensors, until it dies or is donated."""
        if self.charge is None:
            self.charge = Charge(math.prod(self.shape) * self.dtype.itemsize)

    def heir(self) -> "Buffer":
        """A new buffer that aliases this one's memory, to be passed to `donate_to`."""
        return Buffer(self.shape, self.dtype, self.block)

    @uninterrupted
    def donate_to(self, heir: "Buffer") -> None:
        """Gives the memory to `heir`. Later uses of this buffer raise, and never see new data."""
        heir._pool, self._pool, self.twin = self._pool, None, None
        heir.charge, self.charge = self.charge, None
        del self.block

    if not TYPE_CHECKING:
        # `__del__` gets here if the constructor was interrupted.
        @uninterrupted
        def __getattr__(self, name: str) -> Any:
            if name == "block":
                raise PyxcError("this tensor has no value: a step that was overwriting it failed")
            raise AttributeError

    @classmethod
    def copy_of(cls, array: Array) -> "Buffer":
        buffer = cls(array.shape, array.dtype)
        buffer.array[...] = array
        return buffer

    @classmethod
    def unpooled(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Buffer":
        """A buffer outside the pool, whose memory lives as long as any array over it."""
        return cls(shape, dtype, Block(max(1, math.prod(shape)) * dtype.itemsize))

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "Buffer":
        """It is unpooled too. The system gives a large one its pages only as they are written."""
        return cls(shape, dtype, Block(max(1, math.prod(shape)) * dtype.itemsize, np.zeros))

    @staticmethod
    def scalar(number: float, dtype: np.dtype[Any]) -> "Buffer":
        # 0.0 and -0.0 are equal as cache keys, so the sign is passed separately.
        return _scalar(number, dtype, number == 0 and math.copysign(1, number))

    @property
    def array(self) -> Array:
        return np.ndarray(self.shape, self.dtype, self.block.bytes)

    def view(self, hal: Any) -> Any:
        block = self.block
        shape, dtype, view = block.view
        if shape != self.shape or dtype is not self.dtype:
            view = typed_view(block.handle(hal), self.shape, self.dtype)
            block.view = self.shape, self.dtype, view
        return view


@functools.lru_cache(maxsize=256)
def _scalar(number: float, dtype: np.dtype[Any], _sign: float) -> Buffer:
    """Cached, since an optimizer passes the same few numbers for each of its parameters."""
    buffer = Buffer((), dtype)
    with np.errstate(over="ignore"):
        buffer.array[()] = number
    return buffer
