"""Dimensions: integers, or expressions over symbols that stand for sizes of at least 1.

Expressions are kept as sorted polynomials, so `==` on two dimensions is true when they are equal
for every value of the symbols. Arithmetic returns a plain `int` whenever the symbols cancel.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

# A graph's passes repeat the same few operations on its few dimensions.
_remember = functools.lru_cache(maxsize=4096)


@dataclass(frozen=True)
class Quotient:
    """A floor division that does not come out even."""

    numerator: Dim
    denominator: Dim

    def __str__(self) -> str:
        # In the text form, `//` begins a comment.
        return f"({_grouped(self.numerator)} floordiv {_grouped(self.denominator)})"


Factor = str | Quotient
Term = tuple[tuple[Factor, ...], int]


@dataclass(frozen=True)
class SymbolicDim:
    """A sum of terms, each a product of factors and an integer coefficient."""

    terms: tuple[Term, ...]

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __reduce__(self) -> tuple[type[SymbolicDim], tuple[tuple[Term, ...]]]:
        """Leaves the cached hash out of a pickle, since strings hash differently per process."""
        return SymbolicDim, (self.terms,)

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __repr__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        """Cached, since type inference words its messages before it knows that it needs them."""
        return " + ".join(map(_term_text, self.terms)).replace("+ -", "- ")

    @functools.cached_property
    def name(self) -> str | None:
        """The symbol's name, if this is one bare symbol."""
        match self.terms:
            case (((str(name),), 1),):
                return name
        return None


Dim = int | SymbolicDim


def symbol(name: str) -> SymbolicDim:
    return SymbolicDim((((name,), 1),))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def divides(part: Dim, whole: Dim) -> bool:
    """Whether `whole` is a multiple of `part` for every value of the symbols."""
    return whole // part * part == whole


def ceil_divide(top: Dim, bottom: int) -> Dim:
    return top // bottom if divides(bottom, top) else (top + bottom - 1) // bottom


def symbols_in(dim: Dim) -> set[str]:
    names: set[str] = set()
    for factors, _ in _terms(dim):
        for factor in factors:
            if isinstance(factor, str):
                names.add(factor)
            else:
                names |= symbols_in(factor.numerator) | symbols_in(factor.denominator)
    return names


def resolve(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The dimension's value, given the value of each symbol."""
    if isinstance(dim, int):
        return dim

    def value(factor: Factor) -> int:
        if isinstance(factor, str):
            return sizes[factor]
        return resolve(factor.numerator, sizes) // resolve(factor.denominator, sizes)

    return sum(scale * math.prod(map(value, factors)) for factors, scale in dim.terms)


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """The dimension, with another in place of each symbol."""

    def value(factor: Factor) -> Dim:
        if isinstance(factor, str):
            return sizes[factor]
        return substitute(factor.numerator, sizes) // substitute(factor.denominator, sizes)

    return sum(scale * product(map(value, factors)) for factors, scale in _terms(dim))


def surely_less(low: Dim, high: Dim) -> bool:
    """Whether `low < high` for every value of the symbols. False means "not proven"."""
    least = _lower_bound(high - low)
    return least is not None and least > 0


def _lower_bound(dim: Dim) -> int | None:
    if isinstance(dim, int):
        return dim
    least = 0
    for factors, scale in dim.terms:
        bounds = [_least_factor(each) for each in factors]
        if factors and (scale < 0 or min(bounds) < 0):
            return _bound_without_a_quotient(dim)
        least += scale * math.prod(bounds)
    return least


@_remember
def _bound_without_a_quotient(dim: SymbolicDim) -> int | None:
    """`step * (top // step)` is at most `top`, and short of it by less than `step`."""
    for term in dim.terms:
        match term:
            case ((Quotient(top, int(step)),), scale) if step > 0:
                rest = dim - SymbolicDim((term,))
                least = _lower_bound(step * rest + scale * (top if scale < 0 else top - step + 1))
                return None if least is None else -(-least // step)
    return None


def _least_factor(factor: Factor) -> int:
    """A lower bound of the factor. It is negative if the factor may be negative."""
    if isinstance(factor, str):
        return 1
    top, bottom = _lower_bound(factor.numerator), factor.denominator
    if top is None or top < 0 or not surely_less(0, bottom):
        return -1
    return top // bottom if isinstance(bottom, int) else 0


@_remember
def _add(first: Dim, second: Dim) -> Dim:
    return _sum_of([*_terms(first), *_terms(second)])


@_remember
def _multiply(first: Dim, second: Dim) -> Dim:
    return _sum_of((a + b, m * n) for a, m in _terms(first) for b, n in _terms(second))


def _terms(dim: Dim) -> tuple[Term, ...]:
    if isinstance(dim, SymbolicDim):
        return dim.terms
    return (((), dim),) if dim else ()


def _sum_of(terms: Iterable[Term]) -> Dim:
    scales: Counter[tuple[Factor, ...]] = Counter()
    for factors, scale in terms:
        scales[tuple(sorted(factors, key=str))] += scale
    kept = [term for term in scales.items() if term[1]]
    if not any(factors for factors, _ in kept):
        return scales[()]
    return SymbolicDim(tuple(sorted(kept, key=lambda term: (-len(term[0]), [*map(str, term[0])]))))


@_remember
def _floor_divide(numerator: Dim, denominator: Dim) -> Dim:
    """Takes out the terms that divide evenly, and leaves the rest as a `Quotient`."""
    if denominator == 0:
        raise ZeroDivisionError(f"the dimension {numerator} is divided by zero")
    if numerator == denominator:
        return 1
    if len(_terms(denominator)) > 1 and (exact := _long_division(numerator, denominator)):
        return exact
    whole: list[Term] = []
    rest = list(_terms(numerator))
    if len(_terms(denominator)) == 1:
        ((divisors, step),) = _terms(denominator)
        for factors, scale in _terms(numerator):
            if scale % step == 0 and Counter(divisors) <= Counter(factors):
                rest.remove((factors, scale))
                left = Counter(factors) - Counter(divisors)
                whole.append((tuple(left.elements()), scale // step))
    remainder = _sum_of(rest)
    if isinstance(denominator, int) and (denominator > 0 or isinstance(remainder, int)):
        return _sum_of(whole) + _divide_by_integer(remainder, denominator)
    if remainder != 0:
        whole.append(((Quotient(remainder, denominator),), 1))
    return _sum_of(whole)


def _divide_by_integer(top: Dim, bottom: int) -> Dim:
    """One form for each quotient, so that the sizes after several strided layers compare equal.

    It is in lowest terms, its constant is below the divisor, and it holds no bare quotient.
    """
    if isinstance(top, int):
        return top // bottom
    for term in top.terms:
        match term:
            case ((Quotient(inner, int(step)),), 1) if step > 0:
                return (inner + (top - SymbolicDim((term,))) * step) // (step * bottom)
    moving = [term for term in top.terms if term[0]]
    common = math.gcd(bottom, *(scale for _, scale in moving))
    whole, offset = divmod(sum(scale for factors, scale in top.terms if not factors), bottom)
    reduced = _sum_of([*((each, n // common) for each, n in moving), ((), offset // common)])
    return _sum_of([((Quotient(reduced, bottom // common),), 1), ((), whole)])


def _long_division(numerator: Dim, denominator: Dim) -> Dim | None:
    """The exact polynomial quotient of `numerator` by `denominator`, if there is one."""
    (divisors, step), quotient = _terms(denominator)[0], _sum_of(())
    while numerator != 0:
        factors, scale = _terms(numerator)[0]
        if scale % step or not Counter(divisors) <= Counter(factors):
            return None
        term = _sum_of([(tuple((Counter(factors) - Counter(divisors)).elements()), scale // step)])
        quotient, numerator = quotient + term, numerator - term * denominator
    return quotient


def _term_text(term: Term) -> str:
    factors, scale = term
    text = "*".join(map(str, factors))
    if not factors:
        return str(scale)
    return {1: text, -1: f"-{text}"}.get(scale, f"{scale}*{text}")


def _grouped(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) or dim.name else f"({dim})"
