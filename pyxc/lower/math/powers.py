"""Expansions of `pow` that keep C's special cases and exact integer powers."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library import floats
from pyxc.ir.rewrite import Replacement, on, rewrite


def expand_pow(graph: Graph) -> Graph:
    """IREE's `power` is `exp(y * log(x))`: NaN for `(-2)^2`, `0^0` and `inf^0`."""
    return rewrite(graph, _pow_through_f64)


def multiply_whole_powers(graph: Graph) -> Graph:
    """Through a logarithm, `10**15` in f64 comes to 1000000000000005.9."""
    return rewrite(graph, _double_pow_by_squaring)


def multiply_small_powers(graph: Graph) -> Graph:
    """Without `f64`, a logarithm would make `5**2` inexact."""
    return rewrite(graph, _single_pow_by_squaring)


@on(prims.pow_)
def _pow_through_f64(node: Node) -> Replacement:
    x, y = node.operands
    # In f32, the logarithm's rounding error is multiplied by the exponent.
    wide_size, wide_y = ops.convert(prims.abs_(x), DType.f64), ops.convert(y, DType.f64)
    power = ops.convert(prims.exp(wide_y * prims.log(wide_size)), x.dtype)
    return pow_with_special_cases(x, y, power)


def pow_with_special_cases(x: Value, y: Value, power_of_size: Value) -> Value:
    size = prims.abs_(x)
    is_whole = ops.equal(prims.floor(y), y)
    is_odd = is_whole & ops.not_equal(prims.floor(y * 0.5), y * 0.5)
    result = floats.negated_where(is_odd & floats.sign_bit(x), power_of_size)
    result = ops.where((x < 0) & (size < math.inf) & ~is_whole, math.nan, result)
    is_one = ops.equal(y, 0) | ops.equal(x, 1)
    is_one = is_one | (ops.equal(x, -1) & ops.equal(prims.abs_(y), math.inf))
    return ops.where(is_one, 1, result)


@on(prims.pow_)
def _double_pow_by_squaring(node: Node) -> Replacement:
    # Enough bits for every power of two that f64 holds.
    return _by_squaring(*node.operands, bits=10) if node.result.dtype is DType.f64 else None


@on(prims.pow_)
def _single_pow_by_squaring(node: Node) -> Replacement:
    return _by_squaring(*node.operands, bits=3) if node.result.dtype is DType.f32 else None


def _by_squaring(x: Value, y: Value, *, bits: int) -> Value:
    is_short = floats.is_whole(y) & (prims.abs_(y) < 2**bits)
    count = ops.convert(ops.where(is_short, prims.abs_(y), 0), DType.i32)
    power, square = ops.full(x.type, 1), x
    for bit in range(bits):
        power = ops.where((count & 1 << bit) > 0, power * square, power)
        square = square * square
    is_in_range = (prims.abs_(power) > 0) & (prims.abs_(power) < math.inf)
    return ops.where(is_short & is_in_range, ops.where(y < 0, 1 / power, power), prims.pow_(x, y))
