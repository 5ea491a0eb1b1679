"""Elementwise functions that the basic arithmetic cannot give exactly, or to full precision."""

import numpy as np

from pyxc.ir.dtypes import DType, Kind
from pyxc.ir.primitive import primitive, require, require_kind
from pyxc.ir.types import TensorType


def _alike(accepts: Kind, x: TensorType, *others: TensorType) -> TensorType:
    require(all(each == x for each in others), "operands must have one shape and dtype")
    require_kind(x, accepts)
    return x


@primitive(np.sin, is_elementwise=True)
def sin(x: TensorType) -> TensorType:
    """The sine."""
    return _alike(Kind.FLOAT, x)


@primitive(np.arctan2, is_elementwise=True)
def atan2(y: TensorType, x: TensorType) -> TensorType:
    """The angle of the point `(x, y)`, with C's special cases."""
    return _alike(Kind.FLOAT, y, x)


@primitive(np.log1p, is_elementwise=True)
def log1p(x: TensorType) -> TensorType:
    """`log(1 + x)`, precise for small `x`."""
    return _alike(Kind.FLOAT, x)


@primitive(np.expm1, is_elementwise=True)
def expm1(x: TensorType) -> TensorType:
    """`exp(x) - 1`, precise for small `x`."""
    return _alike(Kind.FLOAT, x)


@primitive(np.rint, is_elementwise=True)
def round_(x: TensorType) -> TensorType:
    """The nearest integer, and the even one at a tie."""
    return _alike(Kind.FLOAT, x)


@primitive(np.fmod, is_elementwise=True)
def rem(x: TensorType, y: TensorType) -> TensorType:
    """The exact remainder, with the sign of `x`. An integer `y` must not be 0."""
    return _alike(Kind.NUMBER, x, y)


@primitive(lambda x, dtype: x.view(dtype.numpy), is_elementwise=True)
def bitcast(x: TensorType, *, dtype: DType) -> TensorType:
    """The same bits, read as another dtype of the same width."""
    for each in (x, x.with_dtype(dtype)):
        require_kind(each, Kind.NUMBER)
    require(x.dtype.bits == dtype.bits, f"{dtype} must be as wide as {x.dtype}")
    return x.with_dtype(dtype)
