"""Fused expressions with computed indices: pad, concatenate, gather and dynamic slice."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Protocol

from pyxc.ir import ops
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.fusion import expressions


class Materializer(Protocol):
    def aligned(self, expression: Value, layout: Callable[[Value], Value]) -> Value: ...


def _blocks(shape: Sequence[Dim], axis: int, lengths: Sequence[Dim]) -> tuple[Dim, int, Dim]:
    """Returns the outer size, the largest block length that divides all `lengths`, and inner size.

    The inner size includes the block. A block comes from a single part, so it allows vector loads.
    """
    fixed = [each for each in lengths if isinstance(each, int)]
    block = math.gcd(*fixed) if len(fixed) == len(lengths) else 1
    return product(shape[:axis]), block, block * product(shape[axis + 1 :])


def _picked(
    memory: Materializer, expression: Value, shape: Sequence[Dim], count: Dim, index: Value
) -> Value:
    pick = functools.partial(expressions.indexed, shape=shape, axis=1, count=count, index=index)
    return memory.aligned(expression, pick)


def _position(number: Dim) -> Value:
    return ops.scalar(number, DType.i64)


def padded(
    memory: Materializer,
    x: Value,
    fill: Value,
    shape: Sequence[Dim],
    axis: int,
    low: Dim,
    high: Dim,
) -> Value:
    if low == high == 0:
        return x
    before, block, after = _blocks(shape, axis, [low, shape[axis], high])
    first, length, count = low // block, shape[axis] // block, (low + shape[axis] + high) // block
    index = expressions.coordinate([before, count, after], 1) - _position(first)
    inner = _picked(memory, x, [before, length, after], count, index)
    is_inside = (index >= 0) & (index < _position(length))
    return ops.where(is_inside, inner, expressions.broadcast(fill, [inner.size], []))


def joined(
    memory: Materializer,
    parts: Sequence[Value],
    shape: Sequence[Dim],
    axis: int,
    lengths: Sequence[Dim],
) -> Value:
    before, block, after = _blocks(shape, axis, lengths)
    count = shape[axis] // block
    index, result = expressions.coordinate([before, count, after], 1), None
    for part, length in zip(parts, lengths, strict=True):
        picked = _picked(memory, part, [before, length // block, after], count, index)
        result = picked if result is None else ops.where(index >= 0, picked, result)
        index = index - _position(length // block)
    assert result is not None
    return result


def gathered(memory: Materializer, table: Value, shape: Sequence[Dim], rows: Value) -> Value:
    width = product(shape[1:])
    index = expressions.broadcast(ops.convert(rows, DType.i64), [rows.size, width], [0])
    return _picked(memory, table, [1, shape[0], width], rows.size, index)


def shifted(
    memory: Materializer, x: Value, shape: Sequence[Dim], axis: int, start: Value, count: Dim
) -> Value:
    """A dynamic slice of `count` elements along `axis`. `start` is clamped so that they fit."""
    if count == shape[axis]:
        return x
    before, after = product(shape[:axis]), product(shape[axis + 1 :])
    start = ops.minimum(ops.maximum(start, 0), _position(shape[axis] - count))
    index = expressions.coordinate([before, count, after], 1)
    index = index + expressions.broadcast(start, [index.size], [])
    return _picked(memory, x, [before, shape[axis], after], count, index)
