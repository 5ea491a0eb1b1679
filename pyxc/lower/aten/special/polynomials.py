"""Orthogonal polynomials, whose degree may differ from element to element."""

import functools
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.iteration import iterate
from pyxc.lower.aten.promotion import pointwise
from pyxc.lower.aten.registry import aten, lowering
from pyxc.lower.aten.special.approximation import is_odd

# From `x`, a degree `k` and the polynomials of degrees `k - 1` and `k`, that of degree `k + 1`.
Recurrence = Callable[[Value, Value, Value, Value], Value]


def _degree(n: Value) -> Value:
    """As the CPU converts it to int64: what does not fit is negative."""
    return ops.where(prims.abs_(n) < 2.0**63, floats.truncate(n), -1)


def _climb(x: Value, degree: Value, linear: Value, following: Recurrence) -> Value:
    def is_below(current: Value, previous: Value, k: Value, degree: Value, x: Value) -> Value:
        return (k < degree) & ~ops.is_nan(current)

    def step(current: Value, previous: Value, k: Value, degree: Value, x: Value) -> list[Value]:
        return [following(x, ops.convert(k, x.dtype), previous, current), current, k + 1, degree, x]

    one, count = ops.scalar(1, x.dtype), ops.convert(degree, DType.i64)
    result = iterate(is_below, step, linear, one, ops.scalar(1, DType.i64), count, x)[0]
    return ops.where(degree < 1, ops.convert(ops.equal(degree, 0), x.dtype), result)


def _with_ends(x: Value, degree: Value, inside: Value, sizes: tuple[Value, Value]) -> Value:
    """Puts in the exact values at -1 and 1, given their sizes."""
    at_end = ops.where(x > 0, sizes[1], ops.where(is_odd(degree), -sizes[0], sizes[0]))
    return ops.where(ops.equal(prims.abs_(x), 1) & (degree >= 0), at_end, inside)


def _chebyshev(kind: str, is_shifted: bool, x: Value, n: Value) -> Value:
    x, n = x + x - 1 if is_shifted else x, _degree(n)
    angle = ops.elementwise("atan2", prims.sqrt((1 - x) * (1 + x)), x)
    one, half = ops.full(n.type, 1), 0.5 * angle
    linear, wave, ends = {
        "t": (x, prims.cos(n * angle), (one, one)),
        "u": (x + x, prims.sin((n + 1) * angle) / prims.sin(angle), (n + 1, n + 1)),
        "v": (x + x - 1, prims.cos((n + 0.5) * angle) / prims.cos(half), (n + n + 1, one)),
        "w": (x + x + 1, prims.sin((n + 0.5) * angle) / prims.sin(half), (one, n + n + 1)),
    }[kind]
    is_wave = (prims.abs_(x) <= 1) & (n > 8)
    climbed = _climb(x, ops.where(is_wave, 0, n), linear, lambda x, k, p, q: (x + x) * q - p)
    return _with_ends(x, n, ops.where(is_wave, wave, climbed), ends)


for _kind in "tuvw":
    for _prefix in ("", "shifted_"):
        _op = getattr(aten, f"special_{_prefix}chebyshev_polynomial_{_kind}").default
        lowering(_op)(pointwise(functools.partial(_chebyshev, _kind, bool(_prefix))))


def _hermite(scale: int, x: Value, n: Value) -> Value:
    n = _degree(n)
    # The CPU gives up beyond the degree at which the result always overflows.
    is_beyond = n > (512 if x.dtype is DType.f64 else 128)
    x = ops.where(is_beyond, float("nan"), scale * x)
    return _climb(x, n, x, lambda x, k, p, q: x * q - scale * k * p)


lowering(aten.special_hermite_polynomial_h.default)(pointwise(functools.partial(_hermite, 2)))
lowering(aten.special_hermite_polynomial_he.default)(pointwise(functools.partial(_hermite, 1)))


@lowering(aten.special_laguerre_polynomial_l.default)
@pointwise
def laguerre(x: Value, n: Value) -> Value:
    n = ops.where(ops.equal(x, 0), ops.minimum(_degree(n), 0), _degree(n))
    return _climb(x, n, 1 - x, lambda x, k, p, q: ((k + k + (1 - x)) * q - k * p) / (k + 1))


@lowering(aten.special_legendre_polynomial_p.default)
@pointwise
def legendre(x: Value, n: Value) -> Value:
    n, one = _degree(n), ops.full(n.type, 1)
    steps = ops.where(ops.equal(prims.abs_(x), 1), ops.minimum(n, 0), n)
    climbed = _climb(x, steps, x, lambda x, k, p, q: ((k + k + 1) * x * q - k * p) / (k + 1))
    return _with_ends(x, n, climbed, (one, one))
