"""Sizes such as `int(height * 0.7)`, whose factor is a simple ratio only before it is rounded."""

import itertools
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

_MAX_DENOMINATOR = 1000
# The ratio and the float are compared for all sizes up to this.
_MAX_SIZE = 1 << 24


def with_ratios(expression: Any, assume: Callable[[Any], None]) -> Any:
    """Puts the ratio in each such float's place, and assumes a size for which both agree.

    They differ for some multiples of the denominator: `int(90 * 0.7)` is 62.
    """

    def replaced(rounded: Any) -> Any:
        factor, converted = rounded.args[0].args
        (size,), ratio = converted.args, _simplest(factor)
        assume(sympy.Le(size, _MAX_SIZE))
        for first, last in _misses(float(factor), ratio):
            is_between = sympy.Ne(
                sympy.Mod(size, ratio.denominator, evaluate=False), 0, evaluate=False
            )
            assume(sympy.Or(sympy.Lt(size, first), sympy.Lt(last, size), is_between))
        return rounded.func(sympy.Rational(ratio) * converted)

    return expression.replace(_has_rounded_factor, replaced)


def _simplest(factor: Any) -> Fraction:
    return Fraction(float(factor)).limit_denominator(_MAX_DENOMINATOR)


def _has_rounded_factor(part: Any) -> bool:
    if type(part).__name__ not in ("FloorToInt", "TruncToInt") or not part.args[0].is_Mul:
        return False
    match part.args[0].args:
        case (sympy.Float() as factor, size) if type(size).__name__ == "ToFloat":
            ratio = _simplest(factor)
            return float(ratio) == float(factor) > 0 and ratio != Fraction(float(factor))
    return False


def _misses(factor: float, ratio: Fraction) -> list[tuple[int, int]]:
    """The first and the last of each run of multiples for which the product falls short."""
    counts = np.arange(1, _MAX_SIZE // ratio.denominator + 1)
    is_short = counts * ratio.denominator * factor < counts * ratio.numerator
    edges = np.flatnonzero(np.diff(is_short, prepend=False, append=False)).tolist()
    runs = itertools.islice(itertools.pairwise(edges), 0, None, 2)
    return [((start + 1) * ratio.denominator, stop * ratio.denominator) for start, stop in runs]
