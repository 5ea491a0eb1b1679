"""A GPU device. Tensors stay in its memory, and are copied on demand through a staging buffer."""

import functools
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyxc.errors import DeviceError, OutOfDeviceMemory
from pyxc.runtime.bindings import rt, typed_view
from pyxc.runtime.buffers import Array, Block, Buffer, Pool, size_class
from pyxc.runtime.device import Device
from pyxc.runtime.gpus import cards
from pyxc.support import interrupts, stats

_STAGING_BYTES = 16 << 20
# A kernel may read and write whole words at a narrow tensor's end.
_GRAIN = 16
# So many of a call's scalar results come to the host with the first result that it reads.
_MAX_PREFETCHED = 32
# A scalar from the host, such as a step's learning rate, gives up its memory after these calls.
_IDLE_CALLS = 4
_USAGE = int(rt.BufferUsage.TRANSFER) | int(rt.BufferUsage.DISPATCH_STORAGE)
_STAGING_TYPE = int(rt.MemoryType.HOST_LOCAL) | int(rt.MemoryType.DEVICE_VISIBLE)
_STAGING_USAGE = int(rt.BufferUsage.TRANSFER) | int(rt.BufferUsage.MAPPING)
# Vulkan reports a lost device with one error. These CUDA errors are sticky: every later call fails.
_CUDA_FAULTS = """ILLEGAL_ADDRESS MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE ILLEGAL_INSTRUCTION
    INVALID_PC HARDWARE_STACK_ERROR ASSERT LAUNCH_FAILED LAUNCH_TIMEOUT ECC_UNCORRECTABLE
    NVLINK_UNCORRECTABLE CONTAINED CONTEXT_IS_DESTROYED""".split()
_LOSSES = ("DEVICE_LOST", *(f"CUDA_ERROR_{name}" for name in _CUDA_FAULTS))


class _Region:
    """A buffer's GPU memory, which returns to the pool when the buffer dies."""

    __slots__ = ("_pool", "_size", "memory", "view")

    def __init__(self, gpu: "Gpu", shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._pool, self._size = gpu._pool, gpu._size_for(math.prod(shape) * dtype.itemsize)
        self.memory = self._pool.take(self._size)
        self.view = typed_view(self.memory, shape, dtype)

    @interrupts.uninterrupted
    def __del__(self) -> None:
        try:
            memory = self.memory
        except AttributeError:
            # The allocation failed, or the constructor was interrupted.
            return
        self._pool.give(memory, self._size)


class _Result(Buffer):
    """A program's output on the GPU. It is copied to the host only if the host reads it."""

    __slots__ = ("_block", "_gpu", "prefetched")

    def __init__(self, gpu: "Gpu", region: _Region, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype, self.on_gpu = shape, dtype, region
        self.twin = self._pool = self.charge = None
        self._gpu = gpu
        self._block: Block | None = None
        self.prefetched: bytes | None = None

    @property
    def block(self) -> Block:  # type: ignore[override]
        if self._block is None:
            block = Block(max(1, math.prod(self.shape)) * self.dtype.itemsize)
            if self.prefetched is None:
                self._gpu.download(self.on_gpu.memory, block.bytes)
            else:
                block.bytes[:] = np.frombuffer(self.prefetched, np.uint8, len(block.bytes))
            self._block = block
            stats.counts["downloads"] += 1
        return self._block


class Gpu(Device):
    def __init__(self, api: cards.Api) -> None:
        self.card, driver, entry = cards.chosen(api)
        super().__init__()
        try:
            self._hal = driver.create_device(entry["device_id"])
        except (RuntimeError, ValueError) as error:
            raise DeviceError(f"IREE cannot use {self.card.name}: {error}") from None
        self._enter = functools.partial(api.enter, entry)
        self._module = rt.create_hal_module(self.instance, self._hal)
        # A failed allocation empties the pool, so it may hold all that a step frees.
        self._pool = Pool(self._allocate, self.card.memory)
        self._workspace: Any = None
        # For each scalar from the host, the call that last read it. And the last call's scalars.
        self._calls, self._uploaded_scalars = 0, dict[Buffer, int]()
        self._scalar_results: list[weakref.ref[_Result]] = []
        self._copies, self._copied = 0, self._hal.create_semaphore(0)
        self._staging = self._new_staging()

    @interrupts.contextmanager
    def turn(self) -> Iterator[None]:
        with super().turn():
            self._enter()
            try:
                yield
            except (RuntimeError, ValueError) as error:
                if is_loss(error):
                    raise DeviceError(
                        f"the driver has lost {self.card.name}; start the process again"
                    ) from error
                if not is_exhaustion(error):
                    raise
                raise OutOfDeviceMemory(
                    f"{self.card.name} is out of memory; free some tensors, or use smaller ones"
                ) from error

    def hal_module(self, thread_count: int) -> Any:
        return self._module

    def new(self, shape: tuple[int, ...], dtype: np.dtype[Any], pooled: bool = True) -> Buffer:
        with self.turn():
            return _Result(self, _Region(self, shape, dtype), shape, dtype)

    def arguments(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[Any]:
        self._pool.age()
        self._age_scalars(inputs)
        self._upload([each for each in dict.fromkeys(inputs) if each.on_gpu is None])
        scalars = [each for each in outputs if isinstance(each, _Result) and not each.shape]
        # The flag of a program's checks comes last.
        self._scalar_results = list(map(weakref.ref, scalars[-_MAX_PREFETCHED:]))
        return [each.on_gpu.view for each in inputs] + [each.on_gpu.memory for each in outputs]

    def _age_scalars(self, inputs: Sequence[Buffer]) -> None:
        """A cache keeps many of them alive, and each new one would need an allocation."""
        self._calls, known = self._calls + 1, self._uploaded_scalars
        for each in inputs:
            if not each.shape and (each.on_gpu is None or each in known):
                known[each] = self._calls
        for idle in [each for each, call in known.items() if call < self._calls - _IDLE_CALLS]:
            del known[idle]
            idle.on_gpu = None

    def memories(self, buffers: Sequence[Buffer]) -> list[Any]:
        for each in buffers:
            # The program keeps it.
            self._uploaded_scalars.pop(each, None)
        self._upload([each for each in dict.fromkeys(buffers) if each.on_gpu is None])
        return [each.on_gpu.memory for each in buffers]

    def workspace(self, size: int) -> Any:
        if self._workspace is None or self._workspace.byte_length() < size:
            # Free the old workspace first, to make room.
            self._workspace = None
            self._workspace = self._allocate(self._size_for(size))
        return self._workspace

    def download(self, memory: Any, target: Array) -> None:
        """It also fetches the last call's scalars, so that reading a loss costs no second wait."""
        with self.turn(), stats.timing("transfers"):
            alive = (each() for each in self._scalar_results)
            scalars = {
                _STAGING_BYTES - (1 + at) * _GRAIN: x for at, x in enumerate(filter(None, alive))
            }
            self._scalar_results, room = [], _STAGING_BYTES - len(scalars) * _GRAIN
            extra = [(x.on_gpu.memory, self._staging, 0, at, _GRAIN) for at, x in scalars.items()]
            for start in range(0, len(target), room):
                part = target[start : start + room]
                self._copy([(memory, self._staging, start, 0, _rounded(len(part))), *extra])
                part[:], extra = self._staged()[: len(part)], []
            for at, scalar in scalars.items():
                scalar.prefetched = self._staged()[at : at + _GRAIN].tobytes()

    def _upload(self, buffers: Sequence[Buffer]) -> None:
        """Uploads as many buffers at once as fit, since an optimizer's step has many scalars."""
        if not buffers:
            return
        regions = [_Region(self, each.shape, each.dtype) for each in buffers]
        copies, used = list[tuple[Any, ...]](), 0
        with stats.timing("transfers"):
            for buffer, region in zip(buffers, regions, strict=True):
                source = buffer.block.bytes
                for start in range(0, len(source), _STAGING_BYTES):
                    part = source[start : start + _STAGING_BYTES]
                    if used + len(part) > _STAGING_BYTES:
                        self._copy(copies)
                        copies, used = [], 0
                    self._staged()[used : used + len(part)] = part
                    copies.append((self._staging, region.memory, used, start, _rounded(len(part))))
                    used += _rounded(len(part))
            self._copy(copies)
        for buffer, region in zip(buffers, regions, strict=True):
            buffer.on_gpu = region
        stats.counts["uploads"] += len(buffers)

    def _new_staging(self) -> Any:
        allocate = functools.partial(
            self._hal.allocator.allocate_buffer,
            allowed_usage=_STAGING_USAGE,
            allocation_size=_STAGING_BYTES,
        )
        try:
            # Otherwise it is write-combined, and so very slow to read.
            return allocate(_STAGING_TYPE | int(rt.MemoryType.HOST_CACHED))
        except (RuntimeError, ValueError):
            return allocate(_STAGING_TYPE)

    def _staged(self) -> Array:
        return self._staging.map().asarray((_STAGING_BYTES,), np.dtype(np.uint8))  # type: ignore[no-any-return]

    def _copy(self, copies: Sequence[tuple[Any, ...]]) -> None:
        """Performs copies, each given as a source, a target, an offset in each, and a length."""
        commands = rt.HalCommandBuffer(self._hal)
        for copy in copies:
            commands.copy(*copy)
        commands.end()
        self._copies += 1
        self._hal.queue_execute(commands, [], [(self._copied, self._copies)])
        self._copied.wait(self._copies)

    def _size_for(self, size: int) -> int:
        """A size that changes finds a block of its class, unless that would be too large."""
        return max(_rounded(size), min(size_class(_rounded(size)), self.card.largest_buffer))

    def _allocate(self, size: int) -> Any:
        if size > (most := self.card.largest_buffer):
            raise OutOfDeviceMemory(
                f"a tensor, or a program's temporaries, would take {size:,} bytes, and "
                f"{self.card.name} addresses at most {most:,} in one buffer"
            )
        allocator = self._hal.allocator
        allocate = functools.partial(
            allocator.allocate_buffer, rt.MemoryType.DEVICE_LOCAL, _USAGE, size
        )
        try:
            return allocate()
        except (RuntimeError, ValueError) as error:
            if not is_exhaustion(error):
                raise
        self._pool.release()
        allocator.trim()
        return allocate()


def is_loss(error: Exception) -> bool:
    return any(word in str(error) for word in _LOSSES)


def is_exhaustion(error: Exception) -> bool:
    return any(
        word in str(error) for word in ("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY", "OUT_OF_DEVICE")
    )


def _rounded(size: int) -> int:
    return max(1, -(-size // _GRAIN)) * _GRAIN


gpu = functools.cache(Gpu)
