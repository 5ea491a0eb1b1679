"""Bounds on the elements of integer and boolean values.

Memory safety rests on these, so they assume nothing: an input may hold anything of its dtype, an
operation that may wrap may give anything, and a `check` proves nothing, since compiled code runs
on after one fails.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyxc.ir import prims
from pyxc.ir.analysis.dataflow import Forward
from pyxc.ir.dims import product, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp, Node, Op, Value


class Interval(NamedTuple):
    """Both ends are included. False is 0 and true is 1."""

    low: int
    high: int

    def covers(self, other: "Interval") -> bool:
        return self.low <= other.low and other.high <= self.high

    def has(self, number: int) -> bool:
        return self.low <= number <= self.high


FALSE, TRUE, EITHER = Interval(0, 0), Interval(1, 1), Interval(0, 1)


@functools.cache
def range_of(dtype: DType) -> Interval:
    return Interval(int(dtype.lowest), int(dtype.highest))


def hull(*intervals: Interval) -> Interval:
    return Interval(min(each.low for each in intervals), max(each.high for each in intervals))


class Ranges(Forward[Interval | None]):
    """An interval for each integer or boolean value, and None for any other."""

    def unknown(self, value: Value) -> Interval | None:
        return None if value.dtype.is_inexact else range_of(value.dtype)

    def join(self, first: Interval | None, second: Interval | None) -> Interval | None:
        return first and second and hull(first, second)

    def transfer(
        self, node: Node, operands: Sequence[Interval | None]
    ) -> Sequence[Interval | None]:
        anything = [self.unknown(result) for result in node.results]
        rule = _RULES.get(node.op)
        if rule is None or anything[0] is None or None in operands:
            return anything
        # Rules compute with unbounded integers. A result outside the dtype may wrap to any value.
        exact = rule(node, *operands)
        return [exact] if exact and anything[0].covers(exact) else anything


Rule = Callable[..., Interval | None]

_RULES: dict[Op | ForeignOp, Rule] = {}


def _bounds(*ops: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


@_bounds(prims.constant)
def _constant(node: Node) -> Interval | None:
    array = node["value"]
    return Interval(int(array.min()), int(array.max())) if array.size else None


@_bounds(prims.iota)
def _iota(node: Node) -> Interval:
    size = node["size"]
    return Interval(0, max(size - 1, 0) if isinstance(size, int) else range_of(DType.i64).high)


@_bounds(prims.dimension)
def _dimension(node: Node) -> Interval | None:
    size = node["size"]
    if isinstance(size, int):
        return Interval(size, size)
    return Interval(1, range_of(DType.i64).high) if size.name else None


@_bounds(prims.reshape, prims.transpose, prims.broadcast, prims.slice_, prims.reverse)
@_bounds(prims.read_box, prims.patches)
def _moved(node: Node, x: Interval, *starts: Interval) -> Interval:
    return x


@_bounds(prims.concatenate, prims.pad)
def _joined(node: Node, *parts: Interval) -> Interval:
    return hull(*parts)


@_bounds(prims.write_box)
def _written(node: Node, x: Interval, update: Interval, *starts: Interval) -> Interval:
    return hull(x, update)


@_bounds(prims.gather)
def _gathered(node: Node, table: Interval, rows: Interval) -> Interval:
    return table if surely_less(0, node.operands[0].shape[0]) else hull(table, Interval(0, 0))


@_bounds(prims.reduce_max, prims.reduce_min)
def _extreme(node: Node, x: Interval) -> Interval | None:
    return x if all(surely_less(0, size) for size in node.operands[0].shape) else None


@_bounds(prims.reduce_sum)
def _sum(node: Node, x: Interval) -> Interval | None:
    count = product(node.operands[0].shape[axis] for axis in node["axes"])
    return Interval(count * x.low, count * x.high) if isinstance(count, int) else None


@_bounds(prims.select)
def _select(node: Node, condition: Interval, if_true: Interval, if_false: Interval) -> Interval:
    return {TRUE: if_true, FALSE: if_false}.get(condition) or hull(if_true, if_false)


@_bounds(prims.convert)
def _convert(node: Node, x: Interval) -> Interval:
    return _negated(_equality(x, Interval(0, 0))) if node["dtype"] is DType.i1 else x


@_bounds(prims.neg)
def _neg(node: Node, x: Interval) -> Interval:
    return Interval(-x.high, -x.low)


@_bounds(prims.abs_)
def _abs(node: Node, x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), max(-x.low, x.high))


def _at_corners(function: Callable[[int, int], int], x: Interval, y: Interval) -> Interval:
    """The bounds of a function that is monotonic in each argument while the other stays fixed."""
    corners = [function(a, b) for a in x for b in y]
    return Interval(min(corners), max(corners))


_MONOTONIC: dict[Op | ForeignOp, Callable[[int, int], int]] = {
    prims.add: operator.add,
    prims.sub: operator.sub,
    prims.mul: operator.mul,
    prims.max_: max,
    prims.min_: min,
    prims.less: lambda a, b: int(a < b),
    prims.less_equal: lambda a, b: int(a <= b),
}
_RULES |= dict.fromkeys(_MONOTONIC, lambda node, x, y: _at_corners(_MONOTONIC[node.op], x, y))


@_bounds(prims.div)
def _div(node: Node, x: Interval, y: Interval) -> Interval | None:
    def truncated(a: int, b: int) -> int:
        return a // b if (a < 0) == (b < 0) else -(-a // b)

    return None if y.has(0) else _at_corners(truncated, x, y)


@_bounds(prims.shift_left, prims.shift_right)
def _shift(node: Node, x: Interval, count: Interval) -> Interval | None:
    bits = node.result.dtype.bits
    if not Interval(0, bits - 1).covers(count):
        return None
    if node.op is prims.shift_left:
        return _at_corners(operator.lshift, x, count)
    return _at_corners(operator.rshift, x if x.low >= 0 else Interval(0, 2**bits - 1), count)


@_bounds(prims.and_)
def _and(node: Node, x: Interval, y: Interval) -> Interval | None:
    if x == y == TRUE:
        return TRUE
    masks = [each.high for each in (x, y) if each.low >= 0]
    return Interval(0, min(masks)) if masks else None


@_bounds(prims.or_, prims.xor)
def _or(node: Node, x: Interval, y: Interval) -> Interval | None:
    if min(x.low, y.low) < 0:
        return None
    least = max(x.low, y.low) if node.op is prims.or_ else 0
    return Interval(least, 2 ** max(x.high, y.high).bit_length() - 1)


@_bounds(prims.not_)
def _not(node: Node, x: Interval) -> Interval:
    return _negated(x) if node.result.dtype is DType.i1 else Interval(~x.high, ~x.low)


@_bounds(prims.equal, prims.not_equal)
def _compare(node: Node, x: Interval, y: Interval) -> Interval:
    return _equality(x, y) if node.op is prims.equal else _negated(_equality(x, y))


def _equality(x: Interval, y: Interval) -> Interval:
    if x.high < y.low or y.high < x.low:
        return FALSE
    return TRUE if x.low == x.high == y.low == y.high else EITHER


def _negated(truth: Interval) -> Interval:
    return Interval(1 - truth.high, 1 - truth.low)
