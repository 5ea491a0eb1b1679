"""Rewrites around IREE's approximations of elementary functions."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.library import floats
from pyxc.ir.rewrite import Replacement, on, rewrite

# The first 192 binary places of 1 / 2π, in pieces whose products with an f32 are exact in f64.
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410
_PIECES = [
    math.ldexp(_TURNS_PER_RADIAN & ((2**28 - 1) << place), -192) for place in range(164, 0, -28)
]
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_ARCTANGENT_SERIES = [(-1) ** n / (2 * n + 1) for n in range(21)]
# `(tanh(x) / x - 1) / x**2` as a polynomial in `x * x`, within 2e-8 up to the split.
_TANH_FIT = (-0.33333328, 0.13332783, -0.0538525, 0.021003641, -0.006104948)
_TANH_SPLIT = 0.625


def reduce_angles(graph: Graph) -> Graph:
    """IREE's f32 sine and cosine are off by 3e-4 at 1e4, and meaningless at 1e10."""
    return rewrite(graph, _sine_of_reduced_angle)


def expand_atan2(graph: Graph) -> Graph:
    """IREE's f32 `atan2` is off by 4e-6, is NaN at `(0, 0)`, and ignores the sign of zero."""
    return rewrite(graph, _narrow_atan2)


def expand_tanh(graph: Graph) -> Graph:
    """IREE's f32 `tanh` is exactly 1 from 8, where the CPU's is below 1 up to 9."""
    return rewrite(graph, _narrow_tanh)


def bound_erf(graph: Graph) -> Graph:
    """An f32 approximation of `erf` reaches 1 before the true value rounds to that."""
    return rewrite(graph, _erf_below_its_chord)


def keep_small_arguments(graph: Graph) -> Graph:
    """IREE's f64 `log1p` and `expm1` are `log(1 + x)` and `exp(x) - 1`, which are 0 at 1e-20."""
    return rewrite(graph, _corrected_log1p, _corrected_expm1)


@on(prims.sin, prims.cos)
def _sine_of_reduced_angle(node: Node) -> Replacement:
    (x,) = node.operands
    if x.dtype is DType.f64:
        return None
    wide = ops.convert(x, DType.f64)
    turns = ops.full(wide.type, 0.25 if node.op is prims.cos else -0.0)
    for piece in _PIECES:
        turns = turns + _less_whole_turns(wide * piece)
    turns = _less_whole_turns(turns)
    # The sine is symmetric about a quarter of its period.
    turns = ops.maximum(ops.minimum(turns, 0.5 - turns), -0.5 - turns)
    angle = turns * math.tau
    result = ops.convert(angle * floats.polynomial(angle * angle, _SINE_SERIES), x.dtype)
    return result if node.op is prims.cos else ops.where(ops.equal(x, 0), x, result)


def _less_whole_turns(turns: Value) -> Value:
    return turns - prims.round_(turns)


@on(prims.tanh)
def _narrow_tanh(node: Node) -> Replacement:
    if node.result.dtype is DType.f64:
        return None
    x = ops.convert(node.operands[0], DType.f32)
    size, square = prims.abs_(x), x * x
    near = size + size * square * floats.polynomial(square, _TANH_FIT)
    far = 1 - 2 / (prims.exp(size + size) + 1)
    result = floats.copy_sign(ops.where(size < _TANH_SPLIT, near, far), x)
    return ops.convert(result, node.result.dtype)


@on(prims.erf)
def _erf_below_its_chord(node: Node) -> Replacement:
    (x,) = node.operands
    if x.dtype is not DType.f32:
        return None
    # In `x * x`, this line passes the last floats below 1 just after `erf` does. Elsewhere it lies
    # above `erf`, which is concave.
    limit = (1 - 14 * 2**-24) + x * x * (0.87 * 2**-24)
    y = prims.erf(x)
    y = ops.where(limit < y, limit, y)
    return ops.where(y < -limit, -limit, y)


@on(prims.atan2)
def _narrow_atan2(node: Node) -> Replacement:
    return None if node.result.dtype is DType.f64 else atan2_from_first_octant(*node.operands)


def atan2_from_first_octant(y: Value, x: Value) -> Value:
    rise, run = prims.abs_(y), prims.abs_(x)
    slope = ops.minimum(rise, run) / ops.maximum(rise, run)
    slope = ops.where(ops.equal(rise, run), ops.convert(rise > 0, x.dtype), slope)
    # The series converges fast only near 0, so steep slopes are rotated back by 45 degrees.
    is_steep = slope > math.tan(math.pi / 8)
    slope = ops.where(is_steep, (slope - 1) / (slope + 1), slope)
    terms = _ARCTANGENT_SERIES[: None if x.dtype is DType.f64 else 9]
    angle = slope * floats.polynomial(slope * slope, terms)
    angle = ops.where(is_steep, angle + math.pi / 4, angle)
    angle = ops.where(rise > run, _subtracted_from(math.pi / 2, angle), angle)
    angle = ops.where(floats.sign_bit(x), _subtracted_from(math.pi, angle), angle)
    return floats.copy_sign(angle, y)


def _subtracted_from(constant: float, x: Value) -> Value:
    """Adds back the constant's rounding error, or a small `x` would be lost too soon."""
    return constant - (x - (constant - float(x.dtype.cast(constant))))


# Both use Kahan's correction: the error of rounding near 1 cancels in `log(u) / (u - 1)`.


@on(prims.log1p)
def _corrected_log1p(node: Node) -> Replacement:
    (x,) = node.operands
    u = 1 + x
    plain = prims.log(u)
    corrected = ops.where(ops.equal(u, 1), x, plain * (x / (u - 1)))
    return ops.where(prims.abs_(x) < 1, corrected, plain)


@on(prims.expm1)
def _corrected_expm1(node: Node) -> Replacement:
    (x,) = node.operands
    u = prims.exp(x)
    corrected = ops.where(ops.equal(u, 1), x, (u - 1) * (x / prims.log(u)))
    return ops.where(prims.abs_(x) < 1, corrected, u - 1)
