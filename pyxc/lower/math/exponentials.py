"""Powers, and the functions that Vulkan computes loosely, or not at all in `f64`."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library import floats
from pyxc.ir.rewrite import Replacement, on, rewrite
from pyxc.lower.math.bits import bias_of, taken_apart, times_power_of_two
from pyxc.lower.math.functions import atan2_from_first_octant
from pyxc.lower.math.powers import pow_with_special_cases

_LOG_2 = math.log(2)
# The first part ends in enough zeros that its product with an exponent is exact.
_LOG_2_IN_PARTS = {
    DType.f32: (0.693359375, _LOG_2 - 0.693359375),
    DType.f64: (0.6931471803691238, 1.9082149292705877e-10),
}
_ERF_SPLIT, _ERF_TERMS = 2.5, 45


def expand_pow_without_f64(graph: Graph) -> Graph:
    """Keeps the base's exponent apart, so `y` magnifies only the error of a small logarithm."""
    return rewrite(graph, _pow)


def expand_exponentials(graph: Graph) -> Graph:
    """Writes `exp`, `log` and `tanh` as series, and in `f64` also `erf` and `atan2`."""
    return rewrite(graph, _as_series, repeat=True)


def expand_double_erf(graph: Graph) -> Graph:
    """Writes `erf` in `f64` as a series, since LLVM has no such function."""
    return rewrite(graph, _double_erf)


@on(prims.erf)
def _double_erf(node: Node) -> Replacement:
    return _as_series(node)


def _split(x: Value) -> tuple[Value, Value]:
    """For a positive `x`, the `n` and `log(m)` with `x = m * 2**n` and `m` nearest to 1."""
    whole, exponent = taken_apart(x)
    fraction = ops.convert(whole, x.dtype) * 2.0 ** (1 - x.dtype.significand_bits)
    is_high = fraction > math.sqrt(2)
    fraction = ops.where(is_high, fraction * 0.5, fraction)
    count = ops.convert(ops.where(is_high, exponent + 1, exponent) - bias_of(x.dtype), x.dtype)
    ratio = (fraction - 1) / (fraction + 1)
    terms = [2 / (2 * n + 1) for n in range(11 if x.dtype is DType.f64 else 6)]
    return count, ratio * floats.polynomial(ratio * ratio, terms)


def _exp_near_zero(x: Value) -> Value:
    terms = range(15 if x.dtype is DType.f64 else 9)
    return floats.polynomial(x, [1 / math.factorial(n) for n in terms])


def _scaled(x: Value, power: Value) -> Value:
    limit = 4 * bias_of(x.dtype)
    return times_power_of_two(
        x, ops.convert(ops.minimum(ops.maximum(power, -limit), limit), DType.i32)
    )


@on(prims.pow_)
def _pow(node: Node) -> Replacement:
    dtype = floats.at_least_f32(node.result.dtype)
    x, y = (ops.convert(each, dtype) for each in node.operands)
    count, small = _split(x)
    # The product of `count` with each part of `y` is exact.
    upper = prims.bitcast(floats.bits_of(y) & -(1 << 12), dtype=dtype)
    first = prims.round_(upper * count)
    rest = (upper * count - first) + (y - upper) * count + y * small / _LOG_2
    second = prims.round_(rest)
    size = _scaled(_exp_near_zero((rest - second) * _LOG_2), first + second)
    base = prims.abs_(x)
    # Beyond this exponent, any base but 1 overflows or underflows.
    is_tame = (
        (base > 0) & (base < math.inf) & (prims.abs_(y) < 2.0 ** (dtype.significand_bits + 12))
    )
    extreme = ops.where(ops.equal(base > 1, y > 0), math.inf, ops.full(x.type, 0))
    size = ops.where(ops.equal(base, 1), 1, ops.where(is_tame, size, extreme))
    size = ops.where(ops.is_nan(x) | ops.is_nan(y), math.nan, size)
    return ops.convert(pow_with_special_cases(x, y, size), node.result.dtype)


@on(prims.exp, prims.log, prims.tanh, prims.erf, prims.atan2)
def _as_series(node: Node) -> Replacement:
    if node.op in (prims.erf, prims.atan2) and node.result.dtype is not DType.f64:
        return None
    if node.op is prims.atan2:
        return atan2_from_first_octant(*node.operands)
    x = ops.convert(node.operands[0], floats.at_least_f32(node.result.dtype))
    function = {"exp": _exp, "log": _log, "tanh": _tanh, "erf": _erf}[node.op.name]
    return ops.convert(ops.where(ops.is_nan(x), x, function(x)), node.result.dtype)


def _exp(x: Value) -> Value:
    x = ops.minimum(ops.maximum(x, -800), 800)
    count = prims.round_(x / _LOG_2)
    high, low = _LOG_2_IN_PARTS[x.dtype]
    rest = (x - count * high) - count * low
    return _scaled(_exp_near_zero(rest), count)


def _log(x: Value) -> Value:
    count, small = _split(x)
    result = ops.where(x < math.inf, count * _LOG_2 + small, x)
    return ops.where(x < 0, math.nan, ops.where(x < x.dtype.least_normal, -math.inf, result))


def _tanh(x: Value) -> Value:
    grown = prims.expm1(2 * ops.minimum(prims.abs_(x), 20))
    return floats.copy_sign(grown / (grown + 2), x)


def _erf(x: Value) -> Value:
    """Near 0 a series of positive terms, and beyond that `erfc`'s continued fraction."""
    size = ops.minimum(prims.abs_(x), 7)
    bell = prims.exp(-size * size) / math.sqrt(math.pi)
    terms = [2**n / math.prod(range(1, 2 * n + 2, 2)) for n in range(_ERF_TERMS)]
    near = 2 * size * bell * floats.polynomial(size * size, terms)
    fraction = size
    for n in range(_ERF_TERMS, 0, -1):
        fraction = size + n / 2 / fraction
    return floats.copy_sign(ops.where(size < _ERF_SPLIT, near, 1 - bell / fraction), x)
