"""Sine and cosine. Vulkan promises them only to 5e-4, only within one period, and not in `f64`."""

import functools
import math
from fractions import Fraction

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Graph, Node
from pyxc.ir.library import floats
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.math.bits import bias_of, taken_apart

_LOW_HALF = (1 << 32) - 1
# Enough bits of pi for the largest `f64`, and 128 more.
_BITS_OF_PI = 1280


def reduce_angles_exactly(graph: Graph) -> Graph:
    """Finds the fraction of a turn in integers, where whole turns drop out by overflow."""
    return rewrite(graph, _by_quadrant)


@on(prims.sin, prims.cos)
def _by_quadrant(node: Node) -> Replacement:
    x = ops.convert(node.operands[0], floats.at_least_f32(node.result.dtype))
    whole, exponent = taken_apart(x)
    high, low = (prims.gather(prims.constant(value=part), exponent) for part in _turns(x.dtype))
    carried = (whole >> 32) * (low >> 32) + ((whole >> 32) * (low & _LOW_HALF) >> 32)
    turns = whole * high + carried + ((whole & _LOW_HALF) * (low >> 32) >> 32)
    quadrant = (turns + (1 << 61)) >> 62
    angle = ops.convert(turns - (quadrant << 62), x.dtype) * (math.tau / 2**64)
    angle = ops.where(prims.abs_(x) < 0.78, prims.abs_(x), angle)
    quadrant = quadrant + 1 if node.op is prims.cos else quadrant
    terms = range(10 if x.dtype is DType.f64 else 6)
    sine, cosine = (
        floats.polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + odd) for n in terms])
        for odd in (1, 0)
    )
    size = ops.where((quadrant & 1) > 0, cosine, sine * angle)
    is_negative = (quadrant & 2) > 0
    is_negative = is_negative ^ floats.sign_bit(x) if node.op is prims.sin else is_negative
    result = ops.where(prims.abs_(x) < math.inf, floats.negated_where(is_negative, size), math.nan)
    return ops.convert(result, node.result.dtype)


@functools.cache
def _turns(dtype: DType) -> tuple[Array, Array]:
    """For each exponent, 128 fraction bits of one unit of the significand divided by 2π."""
    lowest, per_radian = -bias_of(dtype) - dtype.significand_bits + 1, 1 / (2 * _pi())
    powers = range(lowest + 128, lowest + 128 + 2 * bias_of(dtype) + 2)
    places = [int(per_radian * Fraction(2) ** power) for power in powers]
    high, low = ([(each >> shift) % 2**64 for each in places] for shift in (64, 0))
    return np.array(high, np.uint64).view(np.int64), np.array(low, np.uint64).view(np.int64)


def _pi() -> Fraction:
    """Computes pi by Machin's formula."""

    def arccot(n: int) -> int:
        terms = range(_BITS_OF_PI // 4)
        return sum((-1) ** k * (2**_BITS_OF_PI // ((2 * k + 1) * n ** (2 * k + 1))) for k in terms)

    return Fraction(16 * arccot(5) - 4 * arccot(239), 2**_BITS_OF_PI)
