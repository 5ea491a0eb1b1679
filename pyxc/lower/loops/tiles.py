"""The loops of a matrix product. A few rows at a time go to the stack, and on from there."""

import math
from collections.abc import Sequence

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.shape_env import estimate
from pyxc.ir.types import static
from pyxc.lower import machines
from pyxc.lower.fusion.access import Access, Runs, inner_stride
from pyxc.lower.fusion.matmuls import may_drift
from pyxc.lower.loops.code import Index, Register
from pyxc.lower.loops.memory import Memory, on_stack, place_of
from pyxc.lower.loops.rows import Rows
from pyxc.lower.loops.tasks import Blocks

_MAX_PANELS = 64
_MIN_TASKS = 16
# A sum that may be very long moves to f64 this often. Every unrolling divides it.
_STEPS_IN_STAGE = 1536


def _operand(rows: Rows, value: Value) -> tuple[Memory, Dim, list[Runs]]:
    shaped = value.made_by(prims.reshape)
    view = shaped.operands[0].made_by(prims.view) if shaped else None
    if view is None or view.operands[1:] or view.operands[0] not in rows.memory:
        raise IRError("in a kernel, a product's operands must be reshaped views of its inputs")
    return rows.memory[view.operands[0]], view["offset"], Access.of(view).split(value.shape)


def _tile_height(count: Dim, walk: Runs) -> int:
    """The last tile repeats a row as often as it must, so a height that wastes less may win."""
    most = machines.current().max_tile_rows
    least = most * 2 // 3
    if len(walk) > 1 and walk[-1].size in range(least, most + 1) and walk[-1].stride == 1:
        # The operand is packed in strips of this height.
        return static(walk[-1].size)
    if not isinstance(count, int):
        return most if estimate(count) > 8 * most else max(6, least)
    if count <= most:
        return count
    # Each step also loads the panel's row, which costs about as much as half a row more.
    return min(range(most, least - 1, -1), key=lambda height: -(-count // height) * (height + 0.5))


def _task_shape(rows: Rows, product: Node, height: int) -> tuple[int, int]:
    """How many rows and panels a task takes."""
    machine = machines.current()
    batch, count, depth, width = map(estimate, product.operands[1].shape)
    tiles = -(-estimate(product.operands[0].shape[1]) // height)
    cached = max(1, machine.panel_bytes_in_task // (4 * depth * width))
    panels = count if rows.reduces else min(count, cached, _MAX_PANELS)
    tile_work = height * depth * width
    total = batch * count * tiles * tile_work
    work = max(1, min(machine.multiplications_in_task, total // _MIN_TASKS))
    if not rows.reduces and count * width > tiles * height:
        # The panels are the larger operand, so each should go to only one core.
        panels = max(1, min(panels, work // (tiles * tile_work)))
        if batch * count >= _MIN_TASKS:
            work = max(work, tiles * tile_work)
    groups = -(-count // panels)
    panels = -(-count // groups)
    blocks = -(-tiles // max(1, work // (panels * tile_work)))
    return -(-tiles // blocks) * height, panels


def _common_steps(first: Runs, second: Runs) -> Dim:
    """For how many steps both operands keep their strides."""
    lengths = [runs[-1].size if runs else 1 for runs in (first, second)]
    for length, other in (lengths, lengths[::-1]):
        if divides(length, other):
            return length
    return math.gcd(*(each if isinstance(each, int) else 1 for each in lengths))


class _Tile:
    """The sums for some rows of the left operand and one panel of the right."""

    def __init__(self, rows: Rows, product: Node, batch: Index) -> None:
        code = self._code = rows.code
        self._math, (left, right) = rows.math, product.operands
        self._x, x_offset, (x_batches, self._x_rows, self._x_steps) = _operand(rows, left)
        self._y, y_offset, (y_batches, self._y_panels, self._y_steps, _) = _operand(rows, right)
        self._x_start = code.size(x_offset) + place_of(code, x_batches, batch)
        self._y_start = code.size(y_offset) + place_of(code, y_batches, batch)
        self._depth, self._width = right.shape[2], static(right.shape[3])
        self._steps = _common_steps(self._x_steps, self._y_steps)
        self._unrolled = next(count for count in (4, 3, 2, 1) if divides(count, self._steps))

    def row_place(self, row: Index) -> Index:
        return self._x_start + place_of(self._code, self._x_rows, row)

    def sums(
        self, row_places: Sequence[Index], panel: Index, turn: Index, lead: int
    ) -> Sequence[Register]:
        """Successive turns also fetch, between them, the panel that is `lead` further on."""
        code, width, steps = self._code, self._width, self._code.size(self._steps)
        x_stride, y_stride = (code.size(inner_stride(r)) for r in (self._x_steps, self._y_steps))
        panel_place = self._y_start + place_of(code, self._y_panels, panel)
        ahead = code.size(self._depth * width * lead) + turn % self._unrolled * width
        math_, is_staged = self._math, may_drift(self._depth)

        def zeros(dtype: DType) -> list[Register]:
            return [math_.constant(0, dtype, width)] * len(row_places)

        def run(number: Index, totals: Sequence[Register]) -> Sequence[Register]:
            x_shift = place_of(code, self._x_steps, number * steps)
            x_firsts = [each + x_shift for each in row_places]
            y_first = panel_place + place_of(code, self._y_steps, number * steps)

            def step(first: Index, totals: Sequence[Register]) -> Sequence[Register]:
                if y_stride == width:
                    self._y.prefetch(y_first + first * width + ahead)
                for at in (first + more for more in range(self._unrolled)):
                    across = self._y.load(y_first + at * y_stride, width)
                    factors = (self._x.load(each + at * x_stride) for each in x_firsts)
                    pairs = zip(factors, totals, strict=True)
                    totals = [math_.op("vector.fma", x, across, total) for x, total in pairs]
                return totals

            def stage(first: Index, wide: Sequence[Register]) -> Sequence[Register]:
                last = code.least(first + _STEPS_IN_STAGE, steps)
                parts = code.fold(first, last, self._unrolled, zeros(DType.f32), step)
                pairs = zip(wide, (math_.convert(each, DType.f64) for each in parts), strict=True)
                return [math_.apply(prims.add, *pair) for pair in pairs]

            if is_staged:
                return code.fold(0, steps, _STEPS_IN_STAGE, totals, stage)
            return code.fold(0, steps, self._unrolled, totals, step)

        runs = code.size(self._depth // self._steps)
        totals = code.fold(0, runs, 1, zeros(DType.f64 if is_staged else DType.f32), run)
        return [math_.convert(each, DType.f32) for each in totals]


def product_tasks(rows: Rows, product: Node, task: Index) -> Dim:
    """Emits a kernel that starts with a product, and returns its number of tasks."""
    code, (left, right) = rows.code, product.operands
    (batches, row_count, _), width = left.shape, static(right.shape[3])
    height = _tile_height(row_count, _operand(rows, left)[2][1])
    task_rows, task_panels = _task_shape(rows, product, height)
    row_blocks, panel_blocks = Blocks(row_count, task_rows), Blocks(right.shape[1], task_panels)
    first_row, last_row, task = row_blocks.take(code, task)
    first_panel, last_panel, batch = panel_blocks.take(code, task)
    tile, pitch = _Tile(rows, product, batch), task_panels * width
    stack, start = on_stack(code, height * pitch), first_panel * width
    stop = code.least(last_panel * width, code.size(rows.length))
    with code.loop(first_row, last_row, height) as top:
        numbers = [top + below for below in range(height)]
        if not divides(height, row_count):
            numbers = [code.least(each, code.size(row_count - 1)) for each in numbers]
        places = list(map(tile.row_place, numbers))
        with code.loop(first_panel, last_panel) as panel:
            for below, total in enumerate(tile.sums(places, panel, top // height, task_panels)):
                stack.store(total, below * pitch + panel * width - start)
        with code.loop(top, code.least(top + height, last_row)) as row:
            on_stack_now = {product.result: (stack, (row - top) * pitch - start)}
            rows.emit(batch * code.size(row_count) + row, start, stop, product=on_stack_now)
    return batches * row_blocks.count * panel_blocks.count
