import weakref

import numpy as np

from pyxc.runtime.buffers import Buffer, pool
from pyxc.runtime.device import Host
from tests.helpers import run_python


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


def test_a_large_workspace_needs_no_psutil_in_an_app():
    program = (
        "import sys; sys.modules['psutil'] = None; from pyxc.runtime.device import host; "
        "print(host().workspace(300 << 20).byte_length() >> 20)"
    )
    assert run_python("-c", program).strip() == "300"


def test_a_large_workspace_shrinks_for_programs_that_need_none():
    device = Host()
    assert device.workspace(300 << 20).byte_length() == 300 << 20
    sizes = [device.workspace(0).byte_length() for _ in range(2000)]
    assert sizes[0] == 300 << 20
    assert sizes[-1] <= 64
    assert device.workspace(1000).byte_length() == 1000
