"""A manifest's expressions over sizes: a number, a name, or `[operator, operands...]`."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

Expression: TypeAlias = int | str | list[Any]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    "and": operator.and_,
    "or": operator.or_,
}


def evaluate(expression: Expression, sizes: Mapping[str, int]) -> int:
    if isinstance(expression, int):
        return expression
    if isinstance(expression, str):
        return sizes[expression]
    name, *operands = expression
    return functools.reduce(_OPERATORS[name], (evaluate(each, sizes) for each in operands))


def resolve(shape: Iterable[Expression], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([evaluate(each, sizes) for each in shape])


def holds(condition: Expression, sizes: Mapping[str, int]) -> bool:
    try:
        return bool(evaluate(condition, sizes))
    except ZeroDivisionError:
        return False


def names_in(expression: Expression) -> set[str]:
    if isinstance(expression, list):
        return set().union(*map(names_in, expression[1:]))
    return {expression} if isinstance(expression, str) else set()


def solve(shapes: Iterable[tuple[Sequence[Expression], Sequence[int]]]) -> dict[str, int]:
    """Each name's value, from declared and actual shapes. It does not check that they agree."""
    axes = [axis for declared, actual in shapes for axis in zip(declared, actual, strict=True)]
    sizes = {name: size for name, size in reversed(axes) if isinstance(name, str)}
    for declared, size in axes:
        if isinstance(declared, list) and len(unknown := names_in(declared) - sizes.keys()) == 1:
            # A dimension derived from another is linear in it.
            (name,) = unknown
            at_0, at_1 = (evaluate(declared, {**sizes, name: value}) for value in (0, 1))
            sizes[name] = (size - at_0) // (at_1 - at_0 or 1)
    return sizes


def text_of(expression: Expression) -> str:
    if not isinstance(expression, list):
        return str(expression)
    name, *operands = expression
    is_arithmetic = name in ("*", "//")
    parts = (
        f"({text_of(each)})"
        if isinstance(each, list) and (is_arithmetic or each[0] in ("and", "or"))
        else text_of(each)
        for each in operands
    )
    return f" {name} ".join(parts).replace("+ -", "- ")
