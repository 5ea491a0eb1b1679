"""The error function's tails and inverse, and the normal distribution's."""

import math
from statistics import NormalDist

from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.registry import aten, lowering
from pyxc.lower.aten.special.approximation import fitted, in_double

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
# `_PIVOT / (_PIVOT + x)` maps all of `x >= 0` to an interval on which erfcx is smooth.
_PIVOT = 4.0


def _erfcx_over_mapped(mapped: float) -> float:
    x = _PIVOT / mapped - _PIVOT
    if x < 1:
        return math.erfc(x) * math.exp(x * x) / mapped
    fraction = x  # Laplace's continued fraction, from the inside out.
    for k in range(400, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / (_ROOT_PI * fraction * mapped)


def _erfinv_over_argument(square: float) -> float:
    x = math.sqrt(square)
    return NormalDist().inv_cdf((1 + x) / 2) / (_ROOT_2 * x)


_ERFCX = fitted(_erfcx_over_mapped, 0, 1, terms=24)
_CENTRAL_ERFINV = fitted(_erfinv_over_argument, 0, 0.25, terms=13)


def _erfcx_of_size(x: Value) -> Value:
    mapped = _PIVOT / (_PIVOT + prims.abs_(x))
    return mapped * _ERFCX(mapped)


def erfc(x: Value) -> Value:
    tail = ops.where(ops.equal(x, 0), 1, _erfcx_of_size(x) * prims.exp(-x * x))
    return ops.where(x < 0, 2 - tail, tail)


lowering(aten.erfc.default)(in_double(erfc))


@lowering(aten.special_erfcx.default)
@in_double
def erfcx(x: Value) -> Value:
    scaled = _erfcx_of_size(x)
    return ops.where(x < 0, 2 * prims.exp(x * x) - scaled, scaled)


@lowering(aten.special_log_ndtr.default)
@in_double
def log_ndtr(x: Value) -> Value:
    half_square, scaled = 0.5 * x * x, 0.5 * _erfcx_of_size(x / _ROOT_2)
    upper = prims.log1p(-scaled * prims.exp(-half_square))
    return ops.where(x < 0, prims.log(scaled) - half_square, upper)


def _inverse(x: Value, tail: Value) -> Value:
    """`erfinv(x)`. `tail` is `1 - |x|`, which a caller may know to more digits."""
    # Winitzki's estimate is within 0.4%, and each of Newton's steps squares the error.
    log_tail = prims.log(tail)
    depth = -(log_tail + prims.log(2 - tail))
    offset = 2 / (math.pi * 0.147) - 0.5 * depth
    root = prims.sqrt(prims.sqrt(offset * offset + depth / 0.147) - offset)
    for _ in range(3):
        scaled = _erfcx_of_size(root)
        root = root + (prims.log(scaled) - root * root - log_tail) * scaled * (_ROOT_PI / 2)
    root = floats.copy_sign(ops.where(ops.equal(tail, 0), math.inf, root), x)
    return ops.where(tail >= 0.5, x * _CENTRAL_ERFINV(x * x), root)


lowering(aten.erfinv.default)(in_double(lambda x: _inverse(x, 1 - prims.abs_(x))))


@lowering(aten.special_ndtri.default)
@in_double
def ndtri(chance: Value) -> Value:
    return _ROOT_2 * _inverse(2 * chance - 1, 2 * ops.minimum(chance, 1 - chance))
