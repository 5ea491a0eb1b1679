"""Element types."""

import enum
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Number = bool | int | float


class Kind(enum.Flag):
    """Families of element types, which primitives use to say what they accept."""

    BOOL = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()
    BITS = BOOL | INTEGER
    NUMBER = INTEGER | FLOAT
    ARITHMETIC = NUMBER | COMPLEX
    ANY = BOOL | ARITHMETIC


class DType(enum.Enum):
    """An element type. Its name is its spelling in the text form."""

    i1 = ("bool", 8, Kind.BOOL)
    u8 = ("uint8", 8, Kind.INTEGER)
    i8 = ("int8", 8, Kind.INTEGER)
    i16 = ("int16", 16, Kind.INTEGER)
    i32 = ("int32", 32, Kind.INTEGER)
    i64 = ("int64", 64, Kind.INTEGER)
    f16 = ("float16", 16, Kind.FLOAT)
    bf16 = ("bfloat16", 16, Kind.FLOAT)
    f32 = ("float32", 32, Kind.FLOAT)
    f64 = ("float64", 64, Kind.FLOAT)
    c64 = ("complex64", 64, Kind.COMPLEX)
    c128 = ("complex128", 128, Kind.COMPLEX)

    def __init__(self, numpy_name: str, bits: int, kind: Kind) -> None:
        self.numpy_name = numpy_name
        self.kind = kind
        self.is_float = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_inexact = self.is_float or self.is_complex
        self.bits = bits

    # Members are singletons, and Enum's own hash runs Python code on every table lookup.
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # This takes longer than all the rest of pyxc-opt's start.

        scalar_type: type[np.generic] = getattr(ml_dtypes, self.numpy_name)
        return np.dtype(scalar_type)

    @staticmethod
    def of(array: Any) -> "DType":
        return _from_numpy(array.dtype)

    @property
    def is_half(self) -> bool:
        return self in (DType.f16, DType.bf16)

    @property
    def part(self) -> "DType":
        """The dtype of the real part."""
        if not self.is_complex:
            return self
        return DType.f32 if self is DType.c64 else DType.f64

    @property
    def double(self) -> "DType":
        """`c128` for a complex dtype, and otherwise `f64`."""
        return DType.c128 if self.is_complex else DType.f64

    @property
    def lowest(self) -> Number:
        """The smallest value, which is minus infinity for floats."""
        if self.kind is Kind.INTEGER:
            return int(np.iinfo(self.numpy).min)
        return -np.inf if self.is_float else False

    @property
    def highest(self) -> Number:
        """The largest value, which is infinity for floats."""
        if self.kind is Kind.INTEGER:
            return int(np.iinfo(self.numpy).max)
        return np.inf if self.is_float else True

    @property
    def significand_bits(self) -> int:
        """A float's precision, its implicit leading bit included."""
        return {"f16": 11, "bf16": 8, "f32": 24, "f64": 53}[self.part.name]

    @property
    def least_normal(self) -> float:
        """The smallest positive float that is not a denormal."""
        exponent_bits = self.bits - self.significand_bits
        return math.ldexp(1, 2 - (1 << (exponent_bits - 1)))

    def cast(self, value: complex | Array) -> Array:
        """Converts as C does: integers wrap, floats truncate, and an imaginary part is dropped."""
        array = np.asarray(value)
        if array.dtype.kind == "c" and self.kind in Kind.NUMBER:
            array = array.real
        with np.errstate(all="ignore"):
            if self.kind is Kind.INTEGER and array.dtype.kind not in "biu":
                array = array.astype(np.int64)
            return array.astype(self.numpy)


@functools.cache
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    return {each.numpy_name: each for each in DType}[dtype.name]
