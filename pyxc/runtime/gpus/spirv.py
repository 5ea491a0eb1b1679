"""What IREE has no flag for, done to its SPIR-V before that is serialized."""

import re

from pyxc.errors import CompileError

_FLOAT_OP = re.compile(r"(= spirv\.(?:FAdd|FSub|FMul|FDiv|FNegate|VectorTimesScalar) [^:{]*) :")
_SHARED_MEMORY = re.compile(r"spirv\.GlobalVariable .*, Workgroup>")


def make_safe(module: str) -> str:
    if _SHARED_MEMORY.search(module):
        raise CompileError("a kernel's threads share memory, in which IREE lets them race")
    # Otherwise a driver takes `(a + b) - b` to be `a`. Products keep their explicit `fma`s.
    return _FLOAT_OP.sub(r"\1 {no_contraction} :", module)
