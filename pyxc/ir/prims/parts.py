"""Primitives that take complex numbers apart and put them together."""

import numpy as np

from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.primitive import primitive, require, require_kind
from pyxc.ir.types import TensorType

_COMPLEX_OF = {DType.f32: DType.c64, DType.f64: DType.c128}


@primitive(np.real, is_elementwise=True)
def real(z: TensorType) -> TensorType:
    """The real part."""
    require_kind(z, Kind.COMPLEX)
    return z.with_dtype(z.dtype.part)


@primitive(np.imag, is_elementwise=True)
def imag(z: TensorType) -> TensorType:
    """The imaginary part."""
    require_kind(z, Kind.COMPLEX)
    return z.with_dtype(z.dtype.part)


def _complex(x: Array, y: Array) -> Array:
    # `x + 1j * y` would turn an infinite `y` into NaN.
    z = np.empty(np.broadcast_shapes(x.shape, y.shape), _COMPLEX_OF[DType.of(x)].numpy)
    z.real, z.imag = x, y
    return z


@primitive(_complex, is_elementwise=True)
def complex_(x: TensorType, y: TensorType) -> TensorType:
    """`x + yi`, from `f32` or `f64` parts."""
    require(x == y, "operands must have one shape and dtype")
    require(x.dtype in _COMPLEX_OF, "the parts must be f32 or f64")
    return x.with_dtype(_COMPLEX_OF[x.dtype])
