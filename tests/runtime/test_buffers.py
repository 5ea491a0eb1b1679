import weakref

import numpy as np

from pyxc.runtime.buffers import Buffer, pool


def test_buffers_are_aligned_and_separate():
    buffers = [Buffer.copy_of(np.full(3, n, np.int16)) for n in range(8)]
    assert [int(each.array[0]) for each in buffers] == list(range(8))
    assert all(each.array.ctypes.data % 64 == 0 for each in buffers)


def test_freed_memory_is_reused_and_then_released():
    memory = weakref.ref(Buffer((12345,), np.dtype(np.int8)).block.bytes)
    assert Buffer((12345,), np.dtype(np.uint8)).block.bytes is memory()
    for _ in range(100):
        pool.age()
    assert memory() is None
