"""Running a kernel of hand-written PTX on the stand-in, through CUDA's own calls."""

import contextlib
import ctypes
from ctypes import byref, c_size_t, c_void_p

import numpy as np

from tests.gpus.standin import building

# A kernel's body finds its thread's and block's numbers, its buffer, and its own word of that.
_KERNEL = """
{declarations}
.visible .entry main(.param .u64 buffer)
{{
    .reg .pred %p<4>;
    .reg .b64 %r<16>, %thread, %block, %base, %own;
    ld.param.b64 %base, [buffer];
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    mad.wide.u32 %own, %thread, 4, %base;
    {body}
    ret;
}}
"""


class Card:
    def __init__(self, reports):
        self.driver, self._reports = ctypes.CDLL(str(building.library())), reports
        context = c_void_p()
        self.driver.cuDevicePrimaryCtxRetain(byref(context), 0)
        self.driver.cuCtxSetCurrent(context)

    def reports(self):
        return self._reports.read_text()

    def run(self, body, data, threads=1, blocks=1, declarations=""):
        """The buffer afterwards. A call that fails raises."""
        data, driver = np.array(data), self.driver
        module, function, memory, size = c_void_p(), c_void_p(), c_void_p(), c_size_t(data.nbytes)
        ptx = _KERNEL.format(declarations=declarations, body=body).encode()
        with contextlib.ExitStack() as stack:
            _require(driver.cuModuleLoadDataEx(byref(module), ptx, 0, None, None))
            stack.callback(driver.cuModuleUnload, module)
            _require(driver.cuModuleGetFunction(byref(function), module, b"main"))
            _require(driver.cuMemAlloc(byref(memory), size))
            stack.callback(driver.cuMemFree, memory)
            _require(driver.cuMemcpyHtoDAsync(memory, data.tobytes(), size, None))
            arguments = (c_void_p * 1)(ctypes.addressof(memory))
            shape = blocks, 1, 1, threads, 1, 1
            _require(driver.cuLaunchKernel(function, *shape, 0, None, arguments, None))
            _require(driver.cuCtxSynchronize())
            return np.frombuffer(ctypes.string_at(memory, data.nbytes), data.dtype)


def _require(status):
    if status:
        raise RuntimeError(f"CUDA error {status}")
