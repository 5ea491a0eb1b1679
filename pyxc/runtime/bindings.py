"""IREE's runtime bindings. `iree.runtime` would import ml_dtypes, which takes half a second."""

import functools
from typing import Any

import numpy as np
from iree._runtime.libs import _runtime

# The bindings' type stubs are incomplete.
rt: Any = _runtime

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


def typed_view(memory: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c":
        # Programs take a complex number as a pair of floats.
        shape, dtype = (*shape, 2), np.finfo(dtype).dtype
    return rt.HalBufferView(memory, shape, _element_type(dtype))
