"""What IREE has no flag for, done to its SPIR-V before that is serialized."""

import re

from pyxc.errors import CompileError

_FLOAT_OP = re.compile(r"(= spirv\.(?:FAdd|FSub|FMul|FDiv|FNegate|VectorTimesScalar) [^:{]*) :")
_SHARED_MEMORY = re.compile(r"spirv\.GlobalVariable .*, Workgroup>")
_KERNEL = re.compile(r'spirv\.module .*?"LocalSize", \d+, \d+, \d+', re.DOTALL)
_THREAD_AXIS = re.compile(
    r"(%\w+) = spirv\.Load \"Input\" %__builtin__(\w+?)__|CompositeExtract (%\w+)\[(\d)"
)


def make_safe(module: str) -> str:
    if _SHARED_MEMORY.search(module):
        raise CompileError("a kernel's threads share memory, in which IREE lets them race")
    module = _KERNEL.sub(lambda found: _without_twin_threads(found[0]), module)
    # Otherwise a driver takes `(a + b) - b` to be `a`. Products keep their explicit `fma`s.
    return _FLOAT_OP.sub(r"\1 {no_contraction} :", module)


def _without_twin_threads(kernel: str) -> str:
    """Threads that differ only along an axis which the kernel never reads would race."""
    sources, read = dict[str, str](), set[int]()
    for loaded, builtin, vector, axis in _THREAD_AXIS.findall(kernel):
        if loaded:
            sources[loaded] = builtin
        elif sources.get(vector, "").endswith("InvocationId"):
            read.add(int(axis))
    start, *sizes = kernel.rsplit(", ", 3)
    return ", ".join([start, *(size if axis in read else "1" for axis, size in enumerate(sizes))])
