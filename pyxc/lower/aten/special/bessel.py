"""Bessel functions of orders 0 and 1, and Airy's function.

Each is a power series near 0. Further out it is an exponential or a wave, times an envelope that
is smooth in `1 / x` and is fitted to an integral.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.promotion import cast, pointwise
from pyxc.lower.aten.registry import aten, lowering
from pyxc.lower.aten.special.approximation import fitted, in_double

Formula = Callable[[Value], Value]


def _hankel_integral(order: float, inverse: complex) -> complex:
    """`K(x) * exp(x) * sqrt(2x / π)` at `x = 1 / inverse`, by the trapezoid rule in `log(t)`."""
    t = np.exp(np.arange(-80, 4, 0.125))
    weights = np.exp(-t) * t ** (order + 0.5)
    return complex(np.sum(weights * (1 + t * inverse / 2) ** (order - 0.5)) / np.sum(weights))


def _growth_integral(order: int, inverse: float) -> float:
    """`I(x) * exp(-x) * sqrt(x)` at `x = 1 / inverse`, by the midpoint rule."""
    angles = (np.arange(2048) + 0.5) * (math.pi / 2048)
    values = np.exp(-2 * np.sin(angles / 2) ** 2 / inverse) * np.cos(order * angles)
    return float(np.mean(values)) / math.sqrt(inverse)


@functools.cache
def _envelope(order: float, direction: complex, part: str, start: float) -> Formula:
    """The real or imaginary part of Hankel's integral, as a function of `1 / x` beyond `start`."""
    return fitted(lambda v: getattr(_hankel_integral(order, direction * v), part), 0, 1 / start, 22)


@functools.cache
def _growth_envelope(order: int) -> Formula:
    return fitted(functools.partial(_growth_integral, order), 0, 1 / 8, terms=24)


def _power_series(
    x: Value, order: int, sign: int, terms: int, weight: Callable[[int], float] = lambda k: 1
) -> Value:
    """The series of J if `sign` is -1, or of I if it is 1, with each term weighted."""
    sizes = (math.factorial(k) * math.factorial(k + order) for k in range(terms))
    total = floats.polynomial(0.25 * x * x, [sign**k * weight(k) / n for k, n in enumerate(sizes)])
    return 0.5 * x * total if order else total


def _logarithmic_series(x: Value, order: int, sign: int, terms: int) -> Value:
    """What the functions of the second kind have in common near 0, apart from a pole."""

    def mean_digamma(k: int) -> float:
        harmonic = (sum(1 / n for n in range(1, last + 1)) for last in (k, k + order))
        return sum(harmonic) / 2 - np.euler_gamma

    plain = _power_series(x, order, sign, terms)
    return prims.log(0.5 * x) * plain - _power_series(x, order, sign, terms, mean_digamma)


def _modified_first_kind(order: int, is_scaled: bool, x: Value) -> Value:
    size = cast(prims.abs_(x), DType.f64)
    near = _power_series(size, order, 1, terms=22)
    far = _growth_envelope(order)(1 / size) / prims.sqrt(size)
    if is_scaled:
        near = near * prims.exp(-size)
    else:
        # The CPU's result overflows as soon as this factor does.
        far = far * cast(prims.exp(prims.abs_(x)), DType.f64)
    result = cast(ops.where(size <= 8, near, far), x.dtype)
    return floats.copy_sign(result, x) if order else result


def _modified_second_kind(order: int, is_scaled: bool, x: Value) -> Value:
    series = _logarithmic_series(x, order, 1, terms=13)
    near = 1 / x + series if order else -series
    far = _envelope(order, 1, "real", 2)(1 / x) * prims.sqrt(math.pi / 2 / x)
    near, far = (near * prims.exp(x), far) if is_scaled else (near, far * prims.exp(-x))
    return ops.where(ops.equal(x, 0), math.inf, ops.where(x <= 2, near, far))


def _waves(order: float, start: float, x: Value, phase: Value) -> tuple[Value, Value]:
    """The parts of Hankel's integral times `exp(i * phase)`. An f32 phase needs no C library."""
    real, imaginary = (_envelope(order, 1j, part, start)(1 / x) for part in ("real", "imag"))
    cosine, sine = (cast(wave(phase), DType.f64) for wave in (prims.cos, prims.sin))
    return real * cosine - imaginary * sine, real * sine + imaginary * cosine


def _oscillating(order: int, size: Value) -> tuple[Value, Value]:
    """J and Y."""
    x = cast(size, DType.f64)
    real, imaginary = _waves(order, 5, x, size)
    # This turns the phase back by 45 degrees, and by 90 more for order 1.
    first, second = real + imaginary, imaginary - real
    first, second = (second, -first) if order else (first, second)
    scale = prims.rsqrt(math.pi * x)
    series = _logarithmic_series(x, order, -1, terms=19)
    near = ops.where(
        ops.equal(x, 0), -math.inf, (series - 1 / x if order else series) * 2 / math.pi
    )
    return (
        ops.where(x <= 5, _power_series(x, order, -1, terms=19), first * scale),
        ops.where(x <= 5, near, second * scale),
    )


def _first_kind(order: int, x: Value) -> Value:
    result = _oscillating(order, prims.abs_(x))[0]
    return ops.where(x < 0, -result, result) if order else result


def _second_kind(order: int, x: Value) -> Value:
    return _oscillating(order, x)[1]


for _order in (0, 1):
    _I, _K = (functools.partial(f, _order) for f in (_modified_first_kind, _modified_second_kind))
    for _name, _lower in {
        "special_i1" if _order else "i0": pointwise(functools.partial(_I, False)),
        f"special_i{_order}e": pointwise(functools.partial(_I, True)),
        f"special_modified_bessel_i{_order}": pointwise(functools.partial(_I, False)),
        f"special_modified_bessel_k{_order}": in_double(functools.partial(_K, False)),
        f"special_scaled_modified_bessel_k{_order}": in_double(functools.partial(_K, True)),
        f"special_bessel_j{_order}": pointwise(functools.partial(_first_kind, _order)),
        f"special_bessel_y{_order}": pointwise(functools.partial(_second_kind, _order)),
    }.items():
        lowering(getattr(aten, _name).default)(_lower)


@lowering(aten.special_spherical_bessel_j0.default)
@pointwise
def spherical_bessel_j0(x: Value) -> Value:
    return ops.where(floats.is_infinite(x), 0, ops.where(ops.equal(x, 0), 1, prims.sin(x) / x))


def _airy_series(terms: int) -> list[float]:
    """From `y'' = xy`, and the value and slope at 0."""
    series = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3), 0.0]
    for n in range(3, terms):
        series.append(series[n - 3] / (n * (n - 1)))
    return series


@lowering(aten.special_airy_ai.default)
@pointwise
def airy_ai(given: Value) -> Value:
    x = cast(given, DType.f64)
    series, cube = _airy_series(42), x * x * x
    near = floats.polynomial(cube, series[::3]) + x * floats.polynomial(cube, series[1::3])
    root = prims.sqrt(prims.abs_(x))
    phase, scale = 2 / 3 * prims.abs_(x) * root, prims.rsqrt(math.pi * root)
    decaying = 0.5 * _envelope(1 / 3, 1, "real", 3)(1 / phase) * prims.exp(-phase)
    real, imaginary = _waves(1 / 3, 3, phase, cast(phase, given.dtype))
    far = scale * ops.where(x > 0, decaying, (real + imaginary) * math.sqrt(0.5))
    return ops.where(floats.is_infinite(x), math.nan, ops.where(phase <= 3, near, far))
