"""Functions that IREE computes badly, or cannot link, written out in arithmetic."""

import functools
import math

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite

# Angles are reduced in steps of 2**_FINEST radians or more, and held as 2**64ths of a turn.
_FINEST = -62
_QUARTER_TURN = 1 << 62


def expand_cos(graph: Graph) -> Graph:
    """IREE's f32 cosine is off by 0.03 at a million, and its f64 cosine does not link."""
    return rewrite(graph, _cos_of_reduced_angle)


def expand_wide_tanh(graph: Graph) -> Graph:
    """IREE's f64 `tanh` does not link."""
    return rewrite(graph, _tanh_through_exp)


@on(prims.tanh)
def _tanh_through_exp(node: Node) -> Replacement:
    (x,) = node.operands
    if x.dtype is not DType.f64:
        return None
    twice = ops.minimum(ops.maximum(x, -20), 20) * 2
    power = prims.exp(twice)
    # Dividing by the logarithm cancels the rounding error of `power`, which matters near 1.
    expm1 = ops.where(ops.equal(power, 1), twice, (power - 1) * twice / prims.log(power))
    return expm1 / (expm1 + 2)


@on(prims.cos)
def _cos_of_reduced_angle(node: Node) -> Replacement:
    (x,) = node.operands
    dtype, terms = (DType.f64, 9) if x.dtype is DType.f64 else (DType.f32, 5)
    size = prims.abs_(ops.convert(x, dtype))
    is_finite = size < math.inf
    turns = _as_turns(ops.where(is_finite, size, 0))
    quadrant = (turns + _QUARTER_TURN // 2) >> 62
    angle = ops.convert(turns - (quadrant << 62), dtype) * math.ldexp(math.tau, -64)
    cosine, sine = (_taylor(angle * angle, first, terms) for first in (0, 1))
    result = ops.where(ops.equal(quadrant & 1, 0), cosine, sine * angle)
    result = ops.where(ops.equal((quadrant + 1) & 2, 0), result, -result)
    return ops.convert(ops.where(is_finite, result, math.nan), x.dtype)


def _taylor(square: Value, first: int, terms: int) -> Value:
    """The series of `cos(x)` if `first` is 0, or of `sin(x) / x` if it is 1."""
    total = ops.full(square.type, 0)
    for k in reversed(range(terms)):
        total = total * square + (-1) ** k / math.factorial(2 * k + first)
    return total


def _as_turns(angle: Value) -> Value:
    """A finite angle of 0 or more as a fraction of a turn; whole turns wrap away.

    This is Payne and Hanek's reduction: the angle is a whole number of steps of a power of two,
    and a table gives the fraction of a turn that each such step is, to 128 bits.
    """
    largest = 1024 if angle.dtype is DType.f64 else 128
    exponent = prims.log(ops.maximum(angle, 2.0**-10)) * math.log2(math.e)
    # One spare bit, in case the logarithm rounds up to the next power of two.
    rows = ops.convert(exponent + (-54 - _FINEST), DType.i32)
    tables = _step_tables(largest - 53)
    per_radian, high, low = (prims.gather(prims.constant(value=each), rows) for each in tables)
    steps = ops.convert(angle, DType.f64) * per_radian
    return ops.convert(steps, DType.i64) * high + ops.convert(steps * low, DType.i64)


@functools.cache
def _step_tables(stop: int) -> tuple[Array, Array, Array]:
    """For each step: how many make a radian, and its size in units, whole and fractional."""
    bits = stop + 256
    tau = 32 * _arctan_of_inverse(5, bits) - 8 * _arctan_of_inverse(239, bits)  # Machin's formula.
    exponents = range(_FINEST, stop)
    sizes = [(1 << (exponent + 128 + bits)) // tau % 2**128 for exponent in exponents]
    return (
        np.array([math.ldexp(1, -exponent) for exponent in exponents]),
        np.array([size >> 64 for size in sizes], np.uint64).view(np.int64),
        np.array([size % 2**64 / 2**64 for size in sizes]),
    )


def _arctan_of_inverse(n: int, bits: int) -> int:
    """`arctan(1 / n) * 2**bits`, but for the last few bits."""
    total, power, k = 0, (1 << bits) // n, 1
    while power:
        total += power // k if k % 4 == 1 else -(power // k)
        power, k = power // n**2, k + 2
    return total
