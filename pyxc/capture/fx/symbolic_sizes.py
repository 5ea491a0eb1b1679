"""PyTorch's symbolic sizes, which are sympy expressions, as the IR's dimensions."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from pyxc.errors import Unsupported
from pyxc.ir.dims import Dim, product, surely_less, symbol

# Picks the least (or the greatest) of some dimensions.
Chooser = Callable[[Sequence[Dim], bool], Dim]


def as_dim(expression: Any, choose: Chooser | None = None) -> Dim:
    if isinstance(expression, sympy.Integer):
        return int(expression)
    if isinstance(expression, sympy.Symbol):
        return symbol(expression.name)
    kind = type(expression).__name__
    if kind in ("FloorToInt", "TruncToInt", "CeilToInt"):
        top, bottom = _as_ratio(expression.args[0], choose)
        if kind == "TruncToInt" and not surely_less(-1, top):
            if choose is None:
                raise Unsupported(f"the sign of the size {expression} is not known")
            if choose([top, 0], True) == 0:
                return -(-top // bottom)
        return (top + bottom - 1) // bottom if kind == "CeilToInt" else top // bottom
    parts = [as_dim(each, choose) for each in expression.args]
    match kind, parts:
        case "Add", _:
            return functools.reduce(operator.add, parts)
        case "Mul", _:
            return product(parts)
        case "Pow", [base, int(exponent)] if exponent > 0:
            return product([base] * exponent)
        case "FloorDiv" | "CleanDiv", [top, bottom]:
            return top // bottom
        case "Mod" | "PythonMod", [top, bottom]:
            return top - top // bottom * bottom
        case "Min" | "Max", _ if choose:
            return choose(parts, kind == "Max")
    raise _not_a_dimension(expression)


def _as_ratio(expression: Any, choose: Chooser | None) -> tuple[Dim, Dim]:
    """A float that is exactly a ratio of sizes, such as a length times a scale of 1.5."""
    kind = type(expression).__name__
    if isinstance(expression, sympy.Float):
        top, bottom = float(expression).as_integer_ratio()
        if top > 0 and bottom <= 1024:
            return top, bottom
    elif isinstance(expression, sympy.Rational) and expression > 0:
        return int(expression.p), int(expression.q)
    elif kind == "ToFloat":
        return as_dim(expression.args[0], choose), 1
    elif kind == "IntTrueDiv":
        return as_dim(expression.args[0], choose), as_dim(expression.args[1], choose)
    elif kind == "Mul":
        tops, bottoms = zip(*(_as_ratio(each, choose) for each in expression.args), strict=True)
        return product(tops), product(bottoms)
    raise _not_a_dimension(expression)


def _not_a_dimension(expression: Any) -> Unsupported:
    return Unsupported(f"the size {expression} is not made of sums, products and floor divisions")
