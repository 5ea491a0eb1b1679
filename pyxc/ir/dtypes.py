"""Element types."""

import enum
import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Number = bool | int | float


class Kind(enum.Flag):
    """Families of element types, which primitives use to say what they accept."""

    BOOL = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    BITS = BOOL | INTEGER
    NUMBER = INTEGER | FLOAT
    ANY = BOOL | INTEGER | FLOAT


class DType(enum.Enum):
    """An element type. Its name is its spelling in the text form."""

    i1 = (np.bool_, Kind.BOOL)
    u8 = (np.uint8, Kind.INTEGER)
    i8 = (np.int8, Kind.INTEGER)
    i16 = (np.int16, Kind.INTEGER)
    i32 = (np.int32, Kind.INTEGER)
    i64 = (np.int64, Kind.INTEGER)
    f16 = (np.float16, Kind.FLOAT)
    bf16 = (ml_dtypes.bfloat16, Kind.FLOAT)
    f32 = (np.float32, Kind.FLOAT)
    f64 = (np.float64, Kind.FLOAT)

    def __init__(self, scalar_type: type, kind: Kind) -> None:
        self.numpy: np.dtype[Any] = np.dtype(scalar_type)
        self.kind = kind
        self.is_float = kind is Kind.FLOAT
        self.bits = 8 * self.numpy.itemsize

    # Members are singletons, and Enum's own hash runs Python code on every table lookup.
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @staticmethod
    def of(array: Array) -> "DType":
        return _BY_NUMPY[array.dtype]

    @property
    def lowest(self) -> Number:
        """The value that no other is below: minus infinity for floats."""
        if self.kind is Kind.INTEGER:
            return int(np.iinfo(self.numpy).min)
        return -np.inf if self.is_float else False

    @property
    def highest(self) -> Number:
        """The value that no other is above: infinity for floats."""
        if self.kind is Kind.INTEGER:
            return int(np.iinfo(self.numpy).max)
        return np.inf if self.is_float else True

    @property
    def significand_bits(self) -> int:
        """A float's precision, its implicit leading bit included."""
        return {"f16": 11, "bf16": 8, "f32": 24, "f64": 53}[self.name]

    @property
    def least_normal(self) -> float:
        """The smallest positive float that is not a denormal."""
        exponent_bits = self.bits - self.significand_bits
        return math.ldexp(1, 2 - (1 << (exponent_bits - 1)))

    def cast(self, value: Number | Array) -> Array:
        """Converts as C does: integers wrap, and floats truncate or overflow to infinity."""
        array = np.asarray(value)
        with np.errstate(all="ignore"):
            if self.kind is Kind.INTEGER and array.dtype.kind not in "biu":
                array = array.astype(np.int64)
            return array.astype(self.numpy)


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}
