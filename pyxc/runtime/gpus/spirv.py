"""Making a Vulkan driver keep to IEEE arithmetic, which IREE has no flag for.

Left alone, a driver takes `(a + b) - b` to be `a`, and `x * 0` to be 0 where `x` is NaN.
"""

import re

_FLOAT_OP = re.compile(r"(= spirv\.(?:FAdd|FSub|FMul|FDiv|FNegate|VectorTimesScalar) [^:{]*) :")


def forbid_rearranging(module: str) -> str:
    """Decorates each arithmetic op with `NoContraction`. Products keep their explicit `fma`s."""
    return _FLOAT_OP.sub(r"\1 {no_contraction} :", module)
