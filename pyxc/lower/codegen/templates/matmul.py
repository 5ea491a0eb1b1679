"""The matmul template. Its microkernel accumulates a tile, spills it, and runs the epilogue."""

import math
from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.builder import Index
from pyxc.lower.codegen.loops.ir import Buffer, Register, Space
from pyxc.lower.codegen.templates.addressing import offset_of
from pyxc.lower.codegen.templates.rows import Rows
from pyxc.lower.codegen.templates.tasks import Blocks, likely
from pyxc.lower.fusion.access import Runs, inner_stride
from pyxc.lower.fusion.matmuls import may_drift
from pyxc.lower.machines import Machine

# A sum that may be very long moves to f64 this often. Every unroll factor divides it.
_STEPS_IN_STAGE = 1536


def matmul_tasks(rows: Rows, matmul: Node, task: Index) -> Dim:
    """Builds a kernel that starts with a matmul, and returns its number of tasks."""
    b, (left, right) = rows.builder, matmul.operands
    (batches, row_count, _), width = left.shape, static(right.shape[3])
    # A task's columns start at a panel, so the epilogue's vectors must divide one.
    rows.lanes = math.gcd(rows.lanes, width)
    height = _tile_height(b.machine, row_count, _operand(rows, left)[2][1])
    task_rows, task_panels = _task_shape(rows, matmul, height)
    row_blocks, panel_blocks = Blocks(row_count, task_rows), Blocks(right.shape[1], task_panels)
    first_row, last_row, task = row_blocks.take(b, task)
    first_panel, last_panel, batch = panel_blocks.take(b, task)
    microkernel, pitch = _Microkernel(rows, matmul, batch), task_panels * width
    stack, start = b.buffer(left.dtype, height * pitch, Space.PRIVATE), first_panel * width
    stop = b.minimum(last_panel * width, b.size(rows.length))
    with b.loop(first_row, last_row, height) as top:
        numbers = [top + below for below in range(height)]
        if not divides(height, row_count):
            numbers = [b.minimum(each, b.size(row_count - 1)) for each in numbers]
        offsets = list(map(microkernel.row_offset, numbers))
        ahead = microkernel.prefetches(top // height, task_rows // height, task_panels)
        with b.loop(first_panel, last_panel) as panel:
            tile = microkernel.tile(offsets, panel, ahead)
            for below, total in enumerate(tile):
                b.store(stack, below * pitch + panel * width - start, total)
        with b.loop(top, b.minimum(top + height, last_row)) as row:
            spilled = {matmul.result: (stack, (row - top) * pitch - start)}
            rows.emit(batch * b.size(row_count) + row, start, stop, spilled=spilled)
    return batches * row_blocks.count * panel_blocks.count


def _operand(rows: Rows, value: Value) -> tuple[Buffer, Dim, list[Runs]]:
    buffer, access = rows.operand(value)
    return buffer, access.offset, access.split(value.shape)


def _tile_height(machine: Machine, count: Dim, runs: Runs) -> int:
    """The last tile repeats a row as often as it must, so a height that wastes less may win."""
    most = machine.tile_rows
    least = most * 2 // 3
    if len(runs) > 1 and runs[-1].size in range(least, most + 1) and runs[-1].stride == 1:
        # The operand is packed in strips of this height.
        return static(runs[-1].size)
    if not isinstance(count, int):
        return most if estimate(count) > 8 * most else machine.short_tile_rows
    if count <= most:
        return count
    # Each step also loads the panel's row, which costs about as much as half a row more.
    return min(range(most, least - 1, -1), key=lambda height: -(-count // height) * (height + 0.5))


def _task_shape(rows: Rows, matmul: Node, height: int) -> tuple[int, int]:
    """How many rows and panels a task takes."""
    machine, (left, right) = rows.builder.machine, matmul.operands
    batch, count, k, width = map(likely, right.shape)
    tiles = -(-likely(left.shape[1]) // height)
    cached = max(1, machine.panel_bytes_in_task // (k * width * right.dtype.bits // 8))
    panels = count if rows.reduces else min(count, cached, machine.panels_in_task)
    tile_work = height * k * width
    total = batch * count * tiles * tile_work
    work = max(1, min(machine.multiplications_in_task, total // machine.min_tasks))
    if not rows.reduces and count * width > tiles * height:
        # The panels are the larger operand, so each should go to only one core.
        panels = max(1, min(panels, work // (tiles * tile_work)))
        if batch * count >= machine.min_tasks:
            work = max(work, tiles * tile_work)
    groups = -(-count // panels)
    panels = -(-count // groups)
    blocks = -(-tiles // max(1, work // (panels * tile_work)))
    return -(-tiles // blocks) * height, panels


def _common_steps(first: Runs, second: Runs) -> Dim:
    """For how many steps along K both operands keep their strides."""
    lengths = [runs[-1].size if runs else 1 for runs in (first, second)]
    for length, other in (lengths, lengths[::-1]):
        if divides(length, other):
            return length
    return math.gcd(*(each if isinstance(each, int) else 1 for each in lengths))


class _Microkernel:
    """Multiplies some rows of the left operand by one panel of the right."""

    def __init__(self, rows: Rows, matmul: Node, batch: Index) -> None:
        b = self._b = rows.builder
        self._math, (left, right) = rows.math, matmul.operands
        self._x, x_offset, (x_batches, self._x_rows, self._x_steps) = _operand(rows, left)
        self._y, y_offset, (y_batches, self._y_panels, self._y_steps, _) = _operand(rows, right)
        self._x_start = b.size(x_offset) + offset_of(b, x_batches, batch)
        self._y_start = b.size(y_offset) + offset_of(b, y_batches, batch)
        self._k, self._width = right.shape[2], static(right.shape[3])
        self._steps = _common_steps(self._x_steps, self._y_steps)
        factors = range(b.machine.max_unroll, 0, -1)
        self._unroll = next(each for each in factors if divides(each, self._steps))

    def row_offset(self, row: Index) -> Index:
        return self._x_start + offset_of(self._b, self._x_rows, row)

    def prefetches(self, turn: Index, turns: int, lead: int) -> list[Index]:
        """How far ahead of each step to prefetch, in one of a task's turns over its panels.

        Between them, the turns fetch every cache line of the panel that is `lead` further on.
        """
        if inner_stride(self._y_steps) != self._width:
            return []
        line = self._b.machine.cache_line_bytes * 8 // self._y.dtype.bits
        lines = -(-self._unroll * self._width // line)
        count, distance = -(-lines // turns), self._b.size(self._k * self._width * lead)
        return [distance + (turn * count + at) % lines * line for at in range(count)]

    def tile(
        self, row_offsets: Sequence[Index], panel: Index, ahead: Sequence[Index]
    ) -> Sequence[Register]:
        b, math_, dtype = self._b, self._math, self._x.dtype
        width, steps = self._width, b.size(self._steps)
        x_stride, y_stride = (b.size(inner_stride(r)) for r in (self._x_steps, self._y_steps))
        panel_offset = self._y_start + offset_of(b, self._y_panels, panel)
        is_staged = dtype is DType.f32 and may_drift(self._k)

        def zeros(dtype: DType) -> list[Register]:
            return [math_.constant(0, dtype, width)] * len(row_offsets)

        def run(number: Index, totals: Sequence[Register]) -> Sequence[Register]:
            x_shift = offset_of(b, self._x_steps, number * steps)
            x_firsts = [each + x_shift for each in row_offsets]
            y_first = panel_offset + offset_of(b, self._y_steps, number * steps)

            def step(first: Index, totals: Sequence[Register]) -> Sequence[Register]:
                for each in ahead:
                    b.effect("prefetch", self._y, y_first + first * width + each)
                for at in (first + more for more in range(self._unroll)):
                    y = b.load(self._y, y_first + at * y_stride, width)
                    xs = (b.load(self._x, each + at * x_stride) for each in x_firsts)
                    totals = [math_.multiply_add(x, y, t) for x, t in zip(xs, totals, strict=True)]
                return totals

            def stage(first: Index, wide: Sequence[Register]) -> Sequence[Register]:
                last = b.minimum(first + _STEPS_IN_STAGE, steps)
                parts = b.fold(first, last, self._unroll, zeros(dtype), step)
                pairs = zip(wide, (math_.convert(each, DType.f64) for each in parts), strict=True)
                return [math_.apply(prims.add, *pair) for pair in pairs]

            if is_staged:
                return b.fold(0, steps, _STEPS_IN_STAGE, totals, stage)
            return b.fold(0, steps, self._unroll, totals, step)

        runs = b.size(self._k // self._steps)
        totals = b.fold(0, runs, 1, zeros(DType.f64 if is_staged else dtype), run)
        return [math_.convert(each, dtype) for each in totals]
