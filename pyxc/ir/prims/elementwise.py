"""Primitives that work element by element, on operands of one shape and dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.primitive import Primitive, primitive, require, require_kind
from pyxc.ir.types import TensorType


def _family(
    arity: int, result: DType | None = None
) -> Callable[[str, Kind, Callable[..., Any], str], Primitive]:
    def define(name: str, accepts: Kind, evaluate: Callable[..., Any], doc: str) -> Primitive:
        def rule(*operands: TensorType) -> TensorType:
            require(len(operands) == arity, f"takes {arity} operands")
            require(operands[0] == operands[-1], "operands must have one shape and dtype")
            require_kind(operands[0], accepts)
            return operands[0].with_dtype(result) if result else operands[0]

        return Primitive(name, doc, rule, evaluate, is_elementwise=True)

    return define


_unary, _binary, _comparison = _family(1), _family(2), _family(2, DType.i1)


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x.astype(np.float64)), np.float64)


def _divide(x: Array, y: Array) -> Any:
    return x / y if DType.of(x).is_inexact else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    # numpy takes a repeated exponent of 0.5 as a square root, which differs at -0 and -inf.
    return np.power(np.where((y == 0.5) & ((x == 0) | (x == -np.inf)), np.abs(x), x), y)


def _maximum(x: Array, y: Array) -> Any:
    # Between zeros of both signs, numpy's choice depends on the order and the processor.
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


def _minimum(x: Array, y: Array) -> Any:
    return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))


def _shift_right(x: Array, count: Array) -> Any:
    unsigned = f"u{x.itemsize}"
    return (x.astype(unsigned) >> count.astype(unsigned)).astype(x.dtype)


neg = _unary("neg", Kind.ARITHMETIC, np.negative, "`-x`.")
abs_ = _unary("abs", Kind.NUMBER, np.abs, "The absolute value.")
not_ = _unary("not", Kind.BITS, np.invert, "Every bit inverted.")
floor = _unary("floor", Kind.FLOAT, np.floor, "The largest integer not above `x`.")
sqrt = _unary("sqrt", Kind.FLOAT, np.sqrt, "The square root.")
rsqrt = _unary("rsqrt", Kind.FLOAT, lambda x: 1 / np.sqrt(x), "`1 / sqrt(x)`.")
exp = _unary("exp", Kind.FLOAT, np.exp, "`e` to the power `x`.")
log = _unary("log", Kind.FLOAT, np.log, "The natural logarithm.")
cos = _unary("cos", Kind.FLOAT, np.cos, "The cosine.")
tanh = _unary("tanh", Kind.FLOAT, np.tanh, "The hyperbolic tangent.")
erf = _unary("erf", Kind.FLOAT, _erf, "The error function.")

add = _binary("add", Kind.ARITHMETIC, np.add, "`x + y`. Integers wrap.")
sub = _binary("sub", Kind.ARITHMETIC, np.subtract, "`x - y`. Integers wrap.")
mul = _binary("mul", Kind.ARITHMETIC, np.multiply, "`x * y`. Integers wrap.")
div = _binary("div", Kind.ARITHMETIC, _divide, "`x / y`. Integers truncate; `y` must not be 0.")
pow_ = _binary("pow", Kind.FLOAT, _power, "`x` to the power `y`, with C's special cases.")
max_ = _binary(
    "max", Kind.NUMBER, _maximum, "The larger operand, with -0 below +0; NaN if either is."
)
min_ = _binary(
    "min", Kind.NUMBER, _minimum, "The lesser operand, with -0 below +0; NaN if either is."
)
and_ = _binary("and", Kind.BITS, np.bitwise_and, "Bitwise and.")
or_ = _binary("or", Kind.BITS, np.bitwise_or, "Bitwise or.")
xor = _binary("xor", Kind.BITS, np.bitwise_xor, "Bitwise exclusive or.")
shift_left = _binary("shift_left", Kind.INTEGER, np.left_shift, "`x << y`.")
shift_right = _binary("shift_right", Kind.INTEGER, _shift_right, "`x >> y`, shifting in zeros.")

equal = _comparison("equal", Kind.ANY, np.equal, "`x == y`.")
not_equal = _comparison("not_equal", Kind.ANY, np.not_equal, "`x != y`.")
less = _comparison("less", Kind.NUMBER, np.less, "`x < y`.")
less_equal = _comparison("less_equal", Kind.NUMBER, np.less_equal, "`x <= y`.")

COMMUTATIVE = frozenset({add, mul, max_, min_, and_, or_, xor, equal, not_equal})


@primitive(np.where, is_elementwise=True)
def select(condition: TensorType, if_true: TensorType, if_false: TensorType) -> TensorType:
    """`if_true` where the condition holds, `if_false` elsewhere."""
    require(if_true == if_false, "both choices must have one shape and dtype")
    require(condition == if_true.with_dtype(DType.i1), "the condition must be i1 of that shape")
    return if_true


@primitive(lambda x, dtype: dtype.cast(x), is_elementwise=True)
def convert(x: TensorType, *, dtype: DType) -> TensorType:
    """The value in another dtype: truncated, or its real part, or whether it is nonzero."""
    return x.with_dtype(dtype)
