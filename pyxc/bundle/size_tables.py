"""Expressions over sizes as a table, which a runtime evaluates from top to bottom at each call."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from pyxc.ir.dims import Dim, Factor, symbol
from pyxc.runtime.modules.sizes import Expression

_OPERATORS = {
    "+": "add",
    "*": "multiply",
    "//": "divide",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    "and": "and",
    "or": "or",
}


class Row(NamedTuple):
    """A `constant` holds its value, and an `axis` the numbers of an argument and of its axis.

    Any other operator holds the numbers of two earlier rows.
    """

    op: str
    first: int
    second: int = 0


def axis_symbol(argument: int, axis: int) -> Dim:
    """A size that the caller gives. No name in a manifest has this form."""
    return symbol(f"{argument}.{axis}")


class SizeTable:
    """Each method returns the number of a row. `names` defines the manifest's sizes by axes."""

    def __init__(self, names: Mapping[str, Dim]) -> None:
        self._names, self._numbers = names, dict[Row, int]()
        self._known: dict[Dim, int] = {}

    @property
    def rows(self) -> list[Row]:
        return list(self._numbers)

    def dim(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return self._add(Row("constant", dim))
        if dim not in self._known:
            terms = (
                self._fold("multiply", [*map(self._factor, factors), *self._scale(factors, scale)])
                for factors, scale in dim.terms
            )
            self._known[dim] = self._fold("add", list(terms))
        return self._known[dim]

    def expression(self, expression: Expression) -> int:
        if isinstance(expression, list):
            name, *operands = expression
            return self._fold(_OPERATORS[name], list(map(self.expression, operands)))
        return self.dim(expression) if isinstance(expression, int) else self._factor(expression)

    def _scale(self, factors: tuple[Factor, ...], scale: int) -> list[int]:
        return [] if factors and scale == 1 else [self.dim(scale)]

    def _factor(self, factor: Factor) -> int:
        if not isinstance(factor, str):
            return self._fold("divide", [self.dim(factor.numerator), self.dim(factor.denominator)])
        if factor in self._names:
            return self.dim(self._names[factor])
        return self._add(Row("axis", *map(int, factor.split("."))))

    def _fold(self, op: str, operands: list[int]) -> int:
        return functools.reduce(lambda first, second: self._add(Row(op, first, second)), operands)

    def _add(self, row: Row) -> int:
        return self._numbers.setdefault(row, len(self._numbers))
