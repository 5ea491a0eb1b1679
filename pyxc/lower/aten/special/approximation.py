"""What the special functions share: double precision, and polynomials fitted on first use."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.lower.aten.promotion import cast, pointwise

_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]


def in_double(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Like `pointwise`, but the formula works in f64."""
    return pointwise(lambda *operands: formula(*(cast(x, DType.f64) for x in operands)))


def fitted(
    function: Callable[[float], float], low: float, high: float, terms: int
) -> Callable[[Value], Value]:
    """The polynomial that agrees with a smooth function at an interval's Chebyshev points."""
    middle, radius = (low + high) / 2, (high - low) / 2

    @functools.cache
    def coefficients() -> list[float]:
        points = chebyshev.chebpts1(terms)
        values = [function(middle + radius * float(point)) for point in points]
        series = np.linalg.solve(chebyshev.chebvander(points, terms - 1), values)
        return [float(each) for each in chebyshev.cheb2poly(series)]

    return lambda x: floats.polynomial((x - middle) * (1 / radius), coefficients())


def abs_sin_pi(x: Value) -> Value:
    """`|sin(πx)|`, which is exactly 0 at whole numbers."""
    angle = math.pi * prims.abs_(x - prims.round_(x))
    return angle * floats.polynomial(angle * angle, _SINE_SERIES)


def is_odd(x: Value) -> Value:
    """Whether a float that holds a whole number is odd."""
    return ops.not_equal(prims.floor(0.5 * x), 0.5 * x)
