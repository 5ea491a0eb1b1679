"""The template of `packed_matmul`. Weights are widened in registers, or go to dot products.

A tile is some rows by some panels. With few rows, the time goes to reading the weights.
"""

from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.prims.packed import FORMATS, PANEL
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.builder import Index
from pyxc.lower.codegen.loops.ir import Buffer, Register, Space
from pyxc.lower.codegen.templates.addressing import offset_of
from pyxc.lower.codegen.templates.rows import Rows
from pyxc.lower.codegen.templates.tasks import Blocks, likely
from pyxc.lower.machines import Machine

Registers = Sequence[Register]

_HIGH_HALVES = -0x0F0F0F10


def packed_matmul_tasks(rows: Rows, matmul: Node, task: Index) -> Dim:
    """Builds a kernel that starts with a packed matmul, and returns its number of tasks."""
    b, microkernel = rows.builder, _Microkernel(rows, matmul)
    row_count, panel_count = matmul.operands[0].shape[0], static(matmul.operands[1].shape[0])
    height, breadth = _tile_shape(b.machine, matmul)
    task_rows, task_panels = _task_shape(b.machine, matmul, height, breadth)
    row_blocks, panel_blocks = Blocks(row_count, task_rows), Blocks(panel_count, task_panels)
    first_row, last_row, task = row_blocks.take(b, task)
    first_panel, last_panel, _ = panel_blocks.take(b, task)
    pitch, start = task_panels * PANEL, first_panel * PANEL
    stack = b.buffer(matmul.result.dtype, height * pitch, Space.PRIVATE)
    stop = b.minimum(last_panel * PANEL, b.size(rows.length))
    with b.loop(first_row, last_row, height) as top:
        numbers = [top + below for below in range(height)]
        if not divides(height, row_count):
            numbers = [b.minimum(each, b.size(row_count - 1)) for each in numbers]
        with b.loop(first_panel, last_panel, breadth) as left:
            panels = [left + across for across in range(breadth)]
            if panel_count % breadth:
                panels = [b.minimum(each, panel_count - 1) for each in panels]
            for below, totals in enumerate(microkernel.tile(numbers, panels)):
                for at, total in enumerate(totals):
                    b.store(stack, below * pitch + left * PANEL - start + at * total.lanes, total)
        with b.loop(top, b.minimum(top + height, last_row)) as row:
            spilled = {matmul.result: (stack, (row - top) * pitch - start)}
            rows.emit(row, start, stop, spilled=spilled)
    return row_blocks.count * panel_blocks.count


def _tile_shape(machine: Machine, matmul: Node) -> tuple[int, int]:
    """Its rows and its panels."""
    x, words, *scales = matmul.operands
    breadth = max(1, machine.tile_columns // PANEL)
    most = machine.tile_rows * machine.tile_columns // (PANEL * breadth)
    if x.dtype is DType.u8 and (scales or machine.byte_dot != "vnni"):
        # It also needs registers for the sums in floats, or for the halves of its operands.
        most = max(1, most // 2)
    count = x.shape[0]
    if not isinstance(count, int):
        height = min(most, machine.short_tile_rows)
    else:
        height = -(-count // -(-count // most))
    # Each sum waits for the one before it, which more panels hide. They make fewer tasks, though.
    is_waiting = 3 * height <= most and _steps_in_word(matmul) > 2
    return height, min(2 * breadth if is_waiting else breadth, static(words.shape[0]))


def _steps_in_word(matmul: Node) -> int:
    """Each step multiplies by 32 bits of `x`."""
    return len(FORMATS[matmul["format"]].places) * matmul.operands[0].dtype.bits // 32


def _task_shape(machine: Machine, matmul: Node, height: int, breadth: int) -> tuple[int, int]:
    """A task's rows and panels. The panels stay in the cache while its rows pass them."""
    (count, k), (panels, words, _) = (map(likely, each.shape) for each in matmul.operands[:2])
    down, across = -(-count // height), -(-panels // breadth)
    cached = machine.panel_bytes_in_task // (breadth * words * PANEL * 4)
    tile_work = height * k * breadth * PANEL
    work = max(
        1, min(machine.multiplications_in_task, down * across * tile_work // machine.min_tasks)
    )
    most = max(1, min(cached, machine.panels_in_task // breadth, across))
    if panels * PANEL > count:
        # The weights are the larger operand, so each panel should go to only one core.
        most = max(1, min(most, work // (down * tile_work)))
        work = max(work, down * tile_work) if across >= machine.min_tasks else work
    columns = -(-across // -(-across // most))
    blocks = -(-down // max(1, work // (columns * tile_work)))
    return -(-down // blocks) * height, columns * breadth


class _Microkernel:
    def __init__(self, rows: Rows, matmul: Node) -> None:
        self._b, self._math, self._format = rows.builder, rows.math, FORMATS[matmul["format"]]
        x, words, *scales = matmul.operands
        self._x, access = rows.operand(x)
        self._x_start, (self._x_rows, self._x_steps) = access.offset, access.split(x.shape)
        self._words, self._length = rows.operand(words)[0], static(words.shape[1])
        self._scales = rows.operand(scales[0])[0] if scales else None
        self._lanes, self._is_integer = self._b.machine.vector_lanes, x.dtype is DType.u8
        self._takes_pairs = x.dtype is DType.bf16
        self._max_unroll = max(1, self._b.machine.max_unroll // _steps_in_word(matmul))
        # A run of words has one scale, and its elements of `x` are neighbours.
        self._runs = static(scales[0].shape[1] if scales else x.shape[1] // self._x_steps[-1].size)

    def tile(self, rows: Sequence[Index], panels: Sequence[Index]) -> list[Registers]:
        """Each row's totals, from left to right."""
        b, math, count = self._b, self._math, len(self._format.places)
        places = [(each, lane) for each in panels for lane in range(0, PANEL, self._lanes)]
        starts = [b.size(self._x_start) + offset_of(b, self._x_rows, each) for each in rows]
        steps, has_two_sums = self._length // self._runs, self._is_integer and self._scales
        unroll = next(each for each in range(self._max_unroll, 0, -1) if steps % each == 0)

        def zeros(dtype: DType) -> Registers:
            return [math.constant(0, dtype, self._lanes)] * (len(rows) * len(places))

        def run(number: Index, totals: Registers) -> Registers:
            shift = offset_of(b, self._x_steps, number * (steps * count))

            def step(first: Index, totals: Registers) -> Registers:
                for at in (first + more for more in range(unroll)):
                    words = [self._word(*each, number * steps + at) for each in places]
                    offsets = [each + shift + at * count for each in starts]
                    if self._is_integer:
                        totals = self._dot(offsets, words, totals)
                    elif self._takes_pairs:
                        pairs, old = (b.load(self._x, each, 2) for each in offsets), iter(totals)
                        totals = [math.bf16_dot(next(old), x, y) for x in pairs for y in words]
                    else:
                        totals = self._multiply(offsets, words, scales, totals)
                return totals

            if not has_two_sums:
                scales = [self._scale(*each, number) for each in places] if self._scales else []
                return b.fold(0, steps, unroll, totals, step)
            sums = (
                math.convert(x, DType.f32) for x in b.fold(0, steps, unroll, zeros(DType.i32), step)
            )
            scales = [self._scale(*each, number) for each in places]
            return list(map(math.multiply_add, sums, scales * len(rows), totals))

        is_exact = self._is_integer and not has_two_sums
        totals = b.fold(0, self._runs, 1, zeros(DType.i32 if is_exact else DType.f32), run)
        if self._is_integer and self._format.bits == 4:
            totals = [
                math.signed_shift(x, 4) if is_exact else math.apply(prims.mul, x, 1 / 16)
                for x in totals
            ]
        return [totals[at : at + len(places)] for at in range(0, len(totals), len(places))]

    def _word(self, panel: Index, lane: int, at: Index) -> Register:
        return self._streamed(self._words, (panel * self._length + at) * PANEL, lane)

    def _scale(self, panel: Index, lane: int, run: Index) -> Register:
        assert self._scales
        offset = (panel * self._runs + run) * PANEL
        return self._math.convert(self._streamed(self._scales, offset, lane), DType.f32)

    def _streamed(self, buffer: Buffer, offset: Index, lane: int) -> Register:
        if lane == 0:
            ahead = self._b.machine.prefetch_bytes * 8 // buffer.dtype.bits
            self._b.effect("prefetch", buffer, offset + ahead)
        return self._b.load(buffer, offset + lane, self._lanes)

    def _multiply(
        self, offsets: Sequence[Index], words: Registers, scales: Registers, totals: Registers
    ) -> Registers:
        math = self._math
        for at, place in enumerate(self._format.places):
            weights = [self._widened(each, place) for each in words]
            if scales:
                weights = [math.apply(prims.mul, *x) for x in zip(weights, scales, strict=True)]
            xs, old = (self._b.load(self._x, each + at) for each in offsets), iter(totals)
            totals = [math.multiply_add(x, weight, next(old)) for x in xs for weight in weights]
        return totals

    def _widened(self, word: Register, place: int) -> Register:
        math, (dtype, bits, _) = self._math, self._format
        if dtype is DType.f32:
            return math.bitcast(word, dtype)
        if dtype is DType.bf16:
            high = math.apply(prims.and_, word, -1 << 16) if place else math.shift(word, 16)
            return math.bitcast(high, DType.f32)
        if dtype is DType.f16:
            half = math.convert(math.shift(word, -place), DType.i16)
            return math.convert(math.bitcast(half, dtype), DType.f32)
        return math.convert(
            math.signed_shift(math.shift(word, 32 - bits - place), 32 - bits), DType.f32
        )

    def _dot(self, offsets: Sequence[Index], words: Registers, totals: Registers) -> Registers:
        """Four bits keep their sign at the top of a byte, where they are 16 times too large."""
        math = self._math
        for at in range(0, len(self._format.places), 4):
            weights = words
            if self._format.bits == 4:
                weights = [
                    math.apply(prims.and_, math.shift(x, 4 - at), _HIGH_HALVES) for x in words
                ]
            xs, old = (self._b.load(self._x, each + at, 4) for each in offsets), iter(totals)
            totals = [math.byte_dot(next(old), x, weight) for x in xs for weight in weights]
        return totals
