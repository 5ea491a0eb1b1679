"""Guesses how a trace's sizes follow from a few symbols, given samples of one structure.

Each size is a series: its value in every sample. Equal series get one dimension. The others are
explained by an op's rule, or as products, sums and offsets of those that are explained already.
What is left becomes a symbol.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence

from pyxc.capture.graphs.size_patterns import SizePattern, Source
from pyxc.capture.graphs.size_rules import Rule, rules_of
from pyxc.capture.graphs.skeletons import Sizes, Skeleton
from pyxc.ir.dims import Dim, symbol

# A size that is the same in all samples is a plain integer.
Series = tuple[int, ...]
# With only two samples, any series is a linear function of any other.
_SAMPLES_FOR_A_SLOPE = 3


def guess(skeleton: Skeleton, samples: Sequence[Sizes], uses_rules: bool) -> SizePattern:
    """A pattern that matches every sample.

    Without the ops' rules, a size that is a multiple of a stride in every sample is assumed always
    to be one, which a U-Net needs.
    """
    entries = list(map(functools.cache(_as_series), *samples))
    calls = list(skeleton.walk(entries))
    rules = [rule for each in calls for rule in rules_of(*each)] if uses_rules else []
    solver = _Solver(rules)
    # The fewer series are known when one is fitted, the less likely a coincidence is.
    inputs = [size for each in skeleton.leaf_types(entries) for size in each.shape]
    solver.explain(each for each in inputs if not solver.has_rule(each))
    results = [size for call, _ in calls for each in call.result_types for size in each.shape]
    solver.explain([*inputs, *results, *(each for rule in rules for each in rule.sources)])
    solver.explain((size for entry in entries for size in entry), any_slope=True)

    # Inputs come last in a trace's sizes, and are the clearest place to read a symbol from.
    order = [*range(len(skeleton.calls), len(entries)), *range(len(skeleton.calls))]
    places = {
        size: (at, slot) for at in order[::-1] for slot, size in [*enumerate(entries[at])][::-1]
    }
    sources = {name: Source(*places[each], by) for name, (each, by) in solver.symbols.items()}
    return SizePattern([tuple(map(solver.dim_of, each)) for each in entries], sources)


def _as_series(*entries: tuple[int, ...]) -> tuple[int | Series, ...]:
    return tuple(each if len(set(each)) > 1 else each[0] for each in zip(*entries, strict=True))


class _Solver:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self._known: dict[Series, Dim] = {}
        # Those of `_known` that are not products of others.
        self._factors: list[Series] = []
        # Each symbol's value is a series that occurs in the trace, over a divisor.
        self.symbols: dict[str, tuple[Series, int]] = {}
        self._rules: dict[Series, Rule] = {}
        for rule in rules:
            if isinstance(rule.size, tuple) and rule.size not in self._rules and _holds(rule):
                self._rules[rule.size] = rule

    def has_rule(self, size: object) -> bool:
        return size in self._rules

    def dim_of(self, size: int | Series) -> Dim:
        return size if isinstance(size, int) else self._known[size]

    def explain(self, sizes: Iterable[object], any_slope: bool = False) -> None:
        left = [each for each in dict.fromkeys(sizes) if isinstance(each, tuple)]
        while left := [each for each in left if each not in self._known]:
            if any(map(self._by_rule, left)):
                continue
            free = [each for each in left if each not in self._rules] or left
            smallest_first = sorted(free, key=_magnitude)
            if not any(self._by_fit(each, any_slope) for each in smallest_first):
                self._add_symbol(_simplest(free[0], smallest_first), left)

    def _learn(self, series: Series, dim: Dim, is_factor: bool = True) -> bool:
        self._known[series] = dim
        if is_factor and series[0] > 0:
            self._factors.append(series)
        return True

    def _by_rule(self, series: Series) -> bool:
        rule = self._rules.get(series)
        if rule is None or any(type(x) is tuple and x not in self._known for x in rule.sources):
            return False
        return self._learn(series, rule.formula(*map(self.dim_of, rule.sources)))

    def _by_fit(self, series: Series, any_slope: bool) -> bool:
        if (dim := self._as_product(series, len(self._factors))) is not None:
            return self._learn(series, dim, is_factor=False)
        any_slope |= len(series) >= _SAMPLES_FOR_A_SLOPE
        for fit in (self._as_offset, self._as_sum, *[self._as_line] * any_slope):
            if (dim := fit(series)) is not None:
                return self._learn(series, dim)
        return False

    def _as_product(self, series: Series, count: int) -> Dim | None:
        """The series as a product of a constant and any of the first `count` factors."""
        if len(set(series)) == 1:
            return series[0]
        for at, factor in enumerate(self._factors[:count]):
            if _divides(factor, series):
                rest = self._as_product(tuple(map(operator.floordiv, series, factor)), at + 1)
                if rest is not None:
                    return rest * self._known[factor]
        return None

    def _as_offset(self, series: Series) -> Dim | None:
        for (other, dim), slope in itertools.product(self._known.items(), (1, -1)):
            if (offset := _offset(series, other, slope)) is not None:
                return slope * dim + offset
        return None

    def _as_sum(self, series: Series) -> Dim | None:
        for (other, dim), sign in itertools.product(self._known.items(), (1, -1)):
            rest = tuple(a - sign * b for a, b in zip(series, other, strict=True))
            if rest in self._known:
                return self._known[rest] + sign * dim
        return None

    def _as_line(self, series: Series) -> Dim | None:
        for other, dim in self._known.items():
            at = next(at for at, each in enumerate(other) if each != other[0])
            slope = (series[at] - series[0]) // (other[at] - other[0])
            if (offset := _offset(series, other, slope)) is not None:
                return slope * dim + offset
        return None

    def _add_symbol(self, series: Series, others: Iterable[Series]) -> None:
        """With `4 * n` and `6 * n` in the trace but no `n`, the symbol is `2 * n`."""
        multiples = (each[0] for each in others if _are_proportional(each, series))
        divisor, name = series[0] // math.gcd(*multiples), f"n{len(self.symbols)}"
        self.symbols[name] = series, divisor
        self._learn(tuple(each // divisor for each in series), symbol(name))
        self._known[series] = divisor * symbol(name)


def _holds(rule: Rule) -> bool:
    columns = [each if type(each) is tuple else [each] * len(rule.size) for each in rule.sources]
    return rule.size not in rule.sources and tuple(map(rule.formula, *columns)) == rule.size


def _simplest(series: Series, smallest_first: Sequence[Series]) -> Series:
    """The smallest series that this one can be built from, so sizes are provably positive."""
    for other in smallest_first:
        if _divides(other, series) or _offset(series, other, 1) is not None:
            return other
    return series


def _magnitude(series: Series) -> int:
    return abs(sum(series))


def _divides(factor: Series, series: Series) -> bool:
    return not any(map(operator.mod, series, factor))


def _offset(series: Series, other: Series, slope: int) -> int | None:
    offsets = {a - slope * b for a, b in zip(series, other, strict=True)}
    return offsets.pop() if len(offsets) == 1 else None


def _are_proportional(first: Series, second: Series) -> bool:
    return all(a * second[0] == b * first[0] for a, b in zip(first, second, strict=True))
