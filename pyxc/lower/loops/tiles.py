"""The loops of a matrix product. A few rows at a time go to the stack, and on from there."""

import math
import os
from collections.abc import Sequence

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.types import static
from pyxc.lower.fusion.access import Access, Runs, inner_stride
from pyxc.lower.fusion.formulas import estimate
from pyxc.lower.loops.code import Index, Register
from pyxc.lower.loops.memory import Memory, on_stack, place_of
from pyxc.lower.loops.rows import Rows
from pyxc.lower.loops.tasks import Blocks, task_number

# Six rows of two vectors, with their operands, fill AVX2's sixteen registers.
_MOST_ROWS = 6
# A task's panels stay in the second-level cache, while its rows pass through the first.
_PANEL_BYTES_IN_TASK = int(os.environ.get("PB", 128)) << 10
_MOST_PANELS = 64
_MULTIPLICATIONS_IN_TASK = 1 << int(os.environ.get("MT", 21))
_FEWEST_TASKS = int(os.environ.get("FT", 16))
_U = int(os.environ.get("U", 4))
_PF = int(os.environ.get("PF", 0))


def _operand(rows: Rows, value: Value) -> tuple[Memory, Dim, list[Runs]]:
    shaped = value.made_by(prims.reshape)
    view = shaped.operands[0].made_by(prims.view) if shaped else None
    if view is None or view.operands[1:] or view.operands[0] not in rows.memory:
        raise IRError("in a kernel, a product's operands must be reshaped views of its inputs")
    return rows.memory[view.operands[0]], view["offset"], Access.of(view).split(value.shape)


def _tile_height(count: Dim) -> int:
    """The last tile repeats a row as often as it must, so a height that wastes less may win."""
    if not isinstance(count, int):
        return _MOST_ROWS
    if count <= _MOST_ROWS:
        return count
    # Each step also loads the panel's row, which costs about as much as half a row more.
    return min((6, 5, 4), key=lambda height: -(-count // height) * (height + 0.5))


def _task_shape(rows: Rows, product: Node, height: int) -> tuple[int, int]:
    """How many rows and panels a task takes."""
    batch, count, depth, width = map(estimate, product.operands[1].shape)
    tiles = -(-estimate(product.operands[0].shape[1]) // height)
    panels = (
        count if rows.reduces else min(_PANEL_BYTES_IN_TASK // (4 * depth * width), _MOST_PANELS)
    )
    panels = max(1, min(panels, count))
    tile_work = height * depth * width
    total = batch * count * tiles * tile_work
    work = max(1, min(_MULTIPLICATIONS_IN_TASK, total // _FEWEST_TASKS))
    if not rows.reduces and count * width > tiles * height:
        # The panels are the larger operand, so each should go to only one core.
        panels = max(1, min(panels, work // (tiles * tile_work)))
        if batch * count >= _FEWEST_TASKS:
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


def product_tasks(rows: Rows, product: Node) -> Dim:
    """Emits a kernel that starts with a product, and returns its number of tasks."""
    code, math_ = rows.code, rows.math
    x, x_offset, (x_batches, x_rows, x_steps) = _operand(rows, product.operands[0])
    y, y_offset, (y_batches, y_panels, y_steps, _) = _operand(rows, product.operands[1])
    batches, row_count, depth = product.operands[0].shape
    panel_count, width = product.operands[1].shape[1], static(product.operands[1].shape[3])
    height, steps = _tile_height(row_count), _common_steps(x_steps, y_steps)
    task_rows, task_panels = _task_shape(rows, product, height)
    row_blocks, panel_blocks = Blocks(row_count, task_rows), Blocks(panel_count, task_panels)
    stack = on_stack(code, height * task_panels * width)
    first_row, last_row, task = row_blocks.take(code, task_number(code))
    first_panel, last_panel, batch = panel_blocks.take(code, task)
    x_start = code.size(x_offset) + place_of(code, x_batches, batch)
    y_start = code.size(y_offset) + place_of(code, y_batches, batch)
    x_stride, y_stride = (code.size(inner_stride(runs)) for runs in (x_steps, y_steps))
    unrolled = next(n for n in (_U, 3, 2, 1) if divides(n, steps))

    def tile(x_places: Sequence[Index], y_place: Index, turn: Index) -> Sequence[Register]:
        def run(number: Index, totals: Sequence[Register]) -> Sequence[Register]:
            position = number * code.size(steps)
            x_first = place_of(code, x_steps, position)
            x_firsts = [each + x_first for each in x_places]
            y_first = y_place + place_of(code, y_steps, position)

            def step(first: Index, totals: Sequence[Register]) -> Sequence[Register]:
                if _PF and y_stride == width:
                    y.prefetch(y_first + first * y_stride + turn)
                for at in (first + more for more in range(unrolled)):
                    across = y.load(y_first + at * y_stride, width)
                    factors = (x.load(each + at * x_stride) for each in x_firsts)
                    totals = [
                        math_.op("vector.fma", factor, across, total)
                        for factor, total in zip(factors, totals, strict=True)
                    ]
                return totals

            return code.fold(0, code.size(steps), unrolled, totals, step)

        zeros = [math_.constant(0, DType.f32, width)] * height
        return code.fold(0, code.size(depth // steps), 1, zeros, run)

    with code.loop(first_row, last_row, height) as top:
        numbers = [top + below for below in range(height)]
        if not divides(height, row_count):
            numbers = [code.least(each, code.size(row_count - 1)) for each in numbers]
        x_places = [x_start + place_of(code, x_rows, each) for each in numbers]
        with code.loop(first_panel, last_panel) as panel:
            totals = tile(
                x_places,
                y_start + place_of(code, y_panels, panel),
                (top // height) % unrolled * width + code.size(depth * width * task_panels * _PF),
            )
            for below, total in enumerate(totals):
                stack.store(total, (panel - first_panel + below * task_panels) * width)
        start = first_panel * width
        stop = code.least(last_panel * width, code.size(rows.length))
        with code.loop(top, code.least(top + height, last_row)) as row:
            on_tile = {product.result: (stack, (row - top) * (task_panels * width) - start)}
            rows.emit(batch * code.size(row_count) + row, start, stop, product=on_tile)
    return batches * row_blocks.count * panel_blocks.count
