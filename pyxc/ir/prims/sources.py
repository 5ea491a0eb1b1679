"""Primitives with no operands."""

import numpy as np

from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.primitive import primitive
from pyxc.ir.types import TensorType


@primitive(lambda value: value)
def constant(*, value: Array) -> TensorType:
    """A literal array."""
    return TensorType(DType.of(value), value.shape)


@primitive(lambda size, dtype: np.arange(size))
def iota(*, size: Dim, dtype: DType) -> TensorType:
    """The vector `0, 1, ..., size - 1`."""
    return TensorType(dtype, (size,))


@primitive(lambda size: size)
def dimension(*, size: Dim) -> TensorType:
    """The run-time value of a symbolic dimension."""
    return TensorType(DType.i64, ())
