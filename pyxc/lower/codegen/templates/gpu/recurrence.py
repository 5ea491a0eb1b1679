"""The template of a recurrent layer. A workgroup takes some rows of the batch through all steps.

A thread computes whole columns of the state. The state passes from one step to the next through
two buffers in shared memory, so a step needs one barrier.
"""

import itertools
import math

from pyxc.ir.dims import ceil_divide, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register, Space
from pyxc.lower.codegen.templates.addressing import offset_of
from pyxc.lower.codegen.templates.gpu.teams import Registers, threads_for
from pyxc.lower.codegen.templates.tasks import kernel_name, likely
from pyxc.lower.codegen.templates.views import Views
from pyxc.lower.machines import Machine

# A workgroup reads all the weights at every step, and its rows share those reads.
_MAX_ROWS = 4


def recurrence(machine: Machine, kernel: Node) -> list[Function]:
    return [_Layer(Builder(machine), kernel).build()]


class _Layer:
    def __init__(self, b: Builder, kernel: Node) -> None:
        self._b, self._math, self._views = b, Arithmetic(b), Views(b, kernel)
        self._history, (self._output,) = kernel.result, b.results(kernel)
        self._batch, self._parts, self._width = (
            self._history.shape[1],
            *map(static, self._history.shape[2:]),
        )
        self._size = self._parts * self._width
        fitting = b.machine.shared_memory_bytes * 8 // (2 * self._size * DType.f32.bits)
        self._rows = max(1, min(_MAX_ROWS, fitting, likely(self._batch) // b.machine.min_tasks))
        self._states = b.buffer(DType.f32, 2 * self._rows * self._size, Space.SHARED)
        self._first = b.index("task_id") * self._rows

    def build(self) -> Function:
        b, steps = self._b, self._history.shape[0] - 1
        threads, thread = threads_for(b.machine, self._width), b.index("thread_id")
        with b.loop(thread, self._width, threads) as column:
            for row in range(self._rows):
                parts = [self._read(0, self._clamped(row), n, column) for n in range(self._parts)]
                self._write(0, row, column, parts)
        with b.loop(0, b.size(steps)) as time:
            b.effect("barrier")
            with b.loop(thread, self._width, threads) as column:
                self._step(time, column)
        name = kernel_name("recurrence", steps, self._batch, self._width)
        return b.finish(name, ceil_divide(self._batch, self._rows), threads)

    def _clamped(self, row: int) -> Index:
        return self._b.minimum(self._first + row, self._b.size(self._batch - 1))

    def _state(self, time: Index, row: int, part: int = 0) -> Index:
        return (time % 2 * self._rows + row) * self._size + part * self._width

    def _read(self, at: int, *position: Index) -> Register:
        b, value = self._b, self._views.node.operands[at]
        buffer, start, axes = self._views.of(value, value.shape)
        pairs = zip(axes, position, strict=True)
        return b.load(buffer, start + sum(offset_of(b, runs, index) for runs, index in pairs))

    def _write(self, time: Index, row: int, column: Index, parts: Registers) -> None:
        b, batch = self._b, self._b.size(self._batch)
        is_whole = row == 0 or divides(self._rows, self._batch)
        for part, x in enumerate(parts):
            b.store(self._states, self._state(time, row, part) + column, x)
        with b.when(None if is_whole else self._math.is_less(self._first + row, batch)):
            start = (time * batch + self._first + row) * self._size + column
            for part, x in enumerate(parts):
                b.store(self._output, start + part * self._width, x)

    def _step(self, time: Index, column: Index) -> None:
        b, node, products = self._b, self._views.node, self._products(time, column)
        count = len(products) // self._rows
        for row in range(self._rows):
            sequences = range(2, len(node.operands))
            given = [self._read(at, time, self._clamped(row), column) for at in sequences]
            places = (self._state(time, row, part) + column for part in range(self._parts))
            inputs = [
                *products[row * count :][:count],
                *given,
                *(b.load(self._states, x) for x in places),
            ]
            self._write(time + 1, row, column, self._math.evaluate_region(node["body"], *inputs))

    def _products(self, time: Index, column: Index) -> Registers:
        b, math_, weights = self._b, self._math, self._views.node.operands[1]
        factors, width, count, padded = map(static, weights.shape)
        k, unroll = factors * width, math.gcd(factors * width, b.machine.max_unroll)
        buffer, start, (k_runs, product_runs, column_runs) = self._views.of(
            weights, [k, count, padded]
        )
        start += offset_of(b, column_runs, column)
        starts = [start + offset_of(b, product_runs, number) for number in range(count)]

        def step(first: Index, totals: Registers) -> Registers:
            for at in (first + more for more in range(unroll)):
                ys = [b.load(buffer, each + offset_of(b, k_runs, at)) for each in starts]
                xs = [b.load(self._states, self._state(time, n) + at) for n in range(self._rows)]
                pairs = zip(itertools.product(xs, ys), totals, strict=True)
                totals = [math_.multiply_add(*xy, total) for xy, total in pairs]
            return totals

        return b.fold(0, k, unroll, [math_.constant(0, DType.f32)] * (self._rows * count), step)
