"""The template of a recurrent layer. Each task takes some rows of the batch through all the steps.

Rows never depend on each other, so no step waits for another core. The state lives in the result.
"""

import math
from collections.abc import Sequence

from pyxc.errors import IRError
from pyxc.ir.dims import divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register, Space
from pyxc.lower.codegen.templates.addressing import offset_of
from pyxc.lower.codegen.templates.tasks import Blocks, kernel_name, vector_loop
from pyxc.lower.codegen.templates.views import Views
from pyxc.lower.fusion.access import Run, inner_stride
from pyxc.lower.fusion.strided import recurrence_tile

Registers = Sequence[Register]


def recurrence(b: Builder, kernel: Node) -> Function:
    layer = _Layer(b, kernel)
    blocks, steps = Blocks(layer.batch, layer.tile.rows_in_task), layer.history.shape[0] - 1
    first, last, _ = blocks.take(b, b.index("task_id"))
    layer.start(first, last)
    last_column = (layer.width - 1) // layer.tile.columns * layer.tile.columns
    with b.loop(0, b.size(steps)) as time, b.loop(0, layer.width, layer.tile.columns) as place:
        # Every other step goes backwards, and so starts with the weights that are still cached.
        column = place + time % 2 * (last_column - 2 * place)
        layer.multiply(time, first, last, column)
        layer.update(time, first, last, column)
    return b.finish(kernel_name("recurrence", steps, layer.batch, layer.width), blocks.count)


class _Layer:
    def __init__(self, b: Builder, kernel: Node) -> None:
        self._b, self._math, self._views = b, Arithmetic(b), Views(b, kernel)
        self._initial, weights, *self._sequences = self._views.node.operands
        self.history, (self._output,) = kernel.result, b.results(kernel)
        self._factors, self.width, self._count, padded = map(static, weights.shape)
        self.batch, self._parts = self._initial.shape[0], static(self._initial.shape[1])
        self.tile = recurrence_tile(b.machine, self.batch)
        columns, k = self.tile.columns, self._factors * self.width
        self._weights, self._offset, self._runs = self._views.of(weights, [k, self._count, padded])
        if padded % columns or not (self._runs[2] and _holds_vectors(self._runs[2][-1], columns)):
            raise IRError(f"a recurrence's kernel needs weights in panels of {columns} columns")
        size = self.tile.rows_in_task * self._count * columns
        self._products = b.buffer(DType.f32, size, Space.PRIVATE)

    def _state(self, time: Index, row: Index, part: int = 0) -> Index:
        return ((time * self._b.size(self.batch) + row) * self._parts + part) * self.width

    def _product(self, row: Index, number: Index) -> Index:
        return (row * self._count + number) * self.tile.columns

    def _read(self, at: int, outer: Sequence[Index], column: Index, lanes: int) -> Register:
        """A vector of the operand at this position, along its last axis."""
        b, value = self._b, self._views.node.operands[at]
        buffer, start, (*runs, along) = self._views.of(value, value.shape)
        start += sum(offset_of(b, each, index) for each, index in zip(runs, outer, strict=True))
        if lanes == 1 or (len(along) == 1 and inner_stride(along) in (0, 1)):
            return b.load(
                buffer, start + offset_of(b, along, column), lanes if inner_stride(along) else 1
            )
        return b.gather(buffer, [start + offset_of(b, along, column + n) for n in range(lanes)])

    def start(self, first: Index, last: Index) -> None:
        b = self._b
        with b.loop(first, last) as row, b.loop(0, self.width) as column:
            for part in range(self._parts):
                x = self._read(0, [row, part], column, 1)
                b.store(self._output, self._state(0, row, part) + column, x)

    def multiply(self, time: Index, first: Index, last: Index, column: Index) -> None:
        """Computes one panel of every product. Its weights stay in the cache for the next tile."""
        b, math_, (_, height, columns) = self._b, self._math, self.tile
        k_runs, product_runs, column_runs = self._runs
        k = self._factors * self.width
        unroll = math.gcd(k, b.machine.max_unroll)
        with b.loop(0, self._count) as number, b.loop(first, last, height) as top:
            panel = self._offset + offset_of(b, product_runs, number)
            panel += offset_of(b, column_runs, column)
            rows = [self._state(time, b.minimum(top + n, last - 1)) for n in range(height)]

            def step(start: Index, totals: Registers) -> Registers:
                for at in (start + more for more in range(unroll)):
                    y = b.load(self._weights, panel + offset_of(b, k_runs, at), columns)
                    xs = (b.load(self._output, row + at) for row in rows)
                    totals = [math_.multiply_add(x, y, t) for x, t in zip(xs, totals, strict=True)]
                return totals

            zeros = [math_.constant(0, DType.f32, columns)] * height
            for below, total in enumerate(b.fold(0, k, unroll, zeros, step)):
                b.store(self._products, self._product(top - first + below, number), total)

    def update(self, time: Index, first: Index, last: Index, start: Index) -> None:
        b, math_, columns = self._b, self._math, self.tile.columns
        is_whole = self.width % b.machine.map_lanes == 0 == columns % b.machine.map_lanes
        lanes = b.machine.map_lanes if is_whole else b.machine.gather_lanes
        with b.loop(first, last) as row:

            def cell(column: Index, lanes: int) -> None:
                places = (
                    self._product(row - first, n) + column - start for n in range(self._count)
                )
                inputs = [b.load(self._products, each, lanes) for each in places]
                for at in range(len(self._sequences)):
                    inputs.append(self._read(2 + at, [time, row], column, lanes))
                for part in range(self._parts):
                    inputs.append(
                        b.load(self._output, self._state(time, row, part) + column, lanes)
                    )
                for part, x in enumerate(math_.evaluate_region(self._views.node["body"], *inputs)):
                    b.store(self._output, self._state(time + 1, row, part) + column, x)

            stop = b.minimum(start + columns, self.width)
            if self.width % lanes:
                vector_loop(b, start, stop, lanes, cell)
            else:
                with b.loop(start, stop, lanes) as column:
                    cell(column, lanes)


def _holds_vectors(run: Run, lanes: int) -> bool:
    return run.stride == 1 and divides(lanes, run.size)
