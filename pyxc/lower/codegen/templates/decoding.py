"""Attention for a few queries, as in decoding. A task takes one query past all its keys.

Vectors run along a head's width, and along a group of keys for the online softmax.
"""

import functools
import math
from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.dims import product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register
from pyxc.lower.codegen.templates.addressing import lanes_dividing
from pyxc.lower.codegen.templates.tasks import kernel_name
from pyxc.lower.codegen.templates.views import Matrix, Views

Registers = Sequence[Register]


def attention_for_few(b: Builder, kernel: Node) -> Function:
    views, task = Views(b, kernel), b.index("task_id")
    query, key, *_ = views.node.operands
    batches, queries = product(query.shape[:-2]), static(query.shape[-2])
    results = _Query(b, views, task // queries, task % queries).attend()
    for buffer, parts in zip(b.results(kernel), results, strict=True):
        for at, part in enumerate(parts):
            b.store(buffer, (task * len(parts) + at) * part.lanes, part)
    return b.finish(kernel_name("attention", batches, queries, *key.shape[-2:]), batches * queries)


class _Query:
    def __init__(self, b: Builder, views: Views, batch: Index, row: Index) -> None:
        self._b, self._math, self._node, self._row = b, Arithmetic(b), views.node, row
        query, self._key, *self._sides, self._value = (
            views.matrix(x, batch) for x in views.node.operands
        )
        self._query = self._row_of(query, row, 0)

    def _vectors(self, operand: int) -> range:
        """Where each vector of a row of that operand starts."""
        width = static(self._node.operands[operand].shape[-1])
        return range(0, width, lanes_dividing([width], self._b.machine.vector_lanes))

    def _row_of(self, matrix: Matrix, row: Index, operand: int) -> Registers:
        b, starts = self._b, self._vectors(operand)
        parts = (self._math.convert(matrix.read(b, row, x, starts.step), DType.f32) for x in starts)
        return [self._math.broadcast(each, starts.step) for each in parts]

    def attend(self) -> list[Registers]:
        """The result's vectors, and the log-sum-exp."""
        b, math_, group = self._b, self._math, self._b.machine.vector_lanes
        start: Index = 0
        stop = b.size(self._node.operands[1].shape[-2])
        if self._node.attributes.get("triangle"):
            stop = b.minimum(stop, self._row + 1)
        if self._node.attributes.get("ranged"):
            first, last = (math_.to_index(x.read(b, self._row, 0, 1)) for x in self._sides[-2:])
            stop = b.maximum(b.minimum(stop, last), 0)
            start = b.minimum(b.maximum(first, 0), stop)
        starts = self._vectors(-1)
        state: Registers = [math_.constant(each, DType.f32) for each in (-math.inf, 0)]
        state = [*state, *[math_.constant(0, DType.f32, starts.step)] * len(starts)]
        middle = stop - (stop - start) % group
        state = b.fold(start, middle, group, state, functools.partial(self._take, group))
        peak, divisor, *totals = b.fold(middle, stop, 1, state, functools.partial(self._take, 1))
        if self._node["softmax"] == "safe":
            divisor = math_.apply(prims.select, math_.apply(prims.equal, divisor, 0), 1, divisor)
        log_total = math_.apply(prims.add, self._finite(peak), math_.apply(prims.log, divisor))
        return [[math_.apply(prims.div, each, divisor) for each in totals], [log_total]]

    def _take(self, count: int, first: Index, state: Registers) -> Registers:
        """Adds `count` keys to the peak, the sum of the weights, and the weighted values."""
        b, math_, (old_peak, old_sum, *totals) = self._b, self._math, state
        dots = b.pack([self._dot(first + at) for at in range(count)])
        sides = (each.read(b, self._row, first, count) for each in self._sides)
        (scores,) = math_.evaluate_region(self._node["body"], dots, *sides)

        def larger(x: Registers, y: Registers) -> Registers:
            # A NaN may be skipped here, since its exponential reaches the sum.
            return [math_.clamp(x[0], y[0], is_upper=False)]

        (peak,) = larger([old_peak], math_.reduce_lanes(larger, [scores]))
        shift = self._finite(peak)
        weights, decay = (
            math_.apply(prims.exp, math_.apply(prims.sub, x, shift)) for x in (scores, old_peak)
        )
        totals = [math_.apply(prims.mul, each, decay) for each in totals]
        for at in range(count):
            weight, parts = math_.extract(weights, at), self._row_of(self._value, first + at, -1)
            totals = [math_.multiply_add(weight, x, y) for x, y in zip(parts, totals, strict=True)]
        return [peak, math_.multiply_add(old_sum, decay, self._sum(weights)), *totals]

    def _dot(self, key: Index) -> Register:
        (x, y), *rest = zip(self._query, self._row_of(self._key, key, 1), strict=True)
        total = self._math.apply(prims.mul, x, y)
        for x, y in rest:
            total = self._math.multiply_add(x, y, total)
        return self._sum(total)

    def _sum(self, x: Register) -> Register:
        return self._math.reduce_lanes(lambda a, b: [self._math.apply(prims.add, *a, *b)], [x])[0]

    def _finite(self, peak: Register) -> Register:
        return self._math.apply(
            prims.select, self._math.apply(prims.equal, peak, -math.inf), 0, peak
        )
