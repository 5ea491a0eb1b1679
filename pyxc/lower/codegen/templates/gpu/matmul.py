"""The matmul template. A workgroup multiplies one pair of tiles while it fetches the next.

The epilogue runs on the registers that hold the result. A long K with few tiles is split among
several workgroups, and a second stage adds their sums in order and runs the epilogue.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, ceil_divide, divides, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.shape_env import assume_less
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register, Space
from pyxc.lower.codegen.templates.addressing import lanes_dividing, offset_of
from pyxc.lower.codegen.templates.gpu.cores import Core, candidates
from pyxc.lower.codegen.templates.gpu.teams import (
    Registers,
    Spread,
    both,
    gpu_of,
    require_short_loops,
)
from pyxc.lower.codegen.templates.gpu.tiles import Factor, Layout, SharedTile, start_copy
from pyxc.lower.codegen.templates.rows import Rows
from pyxc.lower.codegen.templates.tasks import kernel_name, likely
from pyxc.lower.codegen.templates.views import operand_of
from pyxc.lower.fusion.access import merged
from pyxc.lower.machines import Machine, Tile

# A K is split if it is this long, into parts that are at least this long.
_LONG_K, _MIN_K_IN_PART = 4096, 512
# Only a symbolic K that may be longer than this is split in any case.
_MAX_UNSPLIT_K = 1 << 16
_MIN_PARTS = 8
# A larger tile is not worth computing more than this share of padding.
_MAX_WASTE = 1.34

# Takes a row that counts through all the batches, a column, and the result's vector there.
_Ending = Callable[[Index, Index, Register], None]


class _Plan(NamedTuple):
    core: type[Core]
    dtype: DType
    tile: Tile
    parts: int


def matmul_stages(machine: Machine, node: Node, matmul: Node) -> list[Function]:
    b = Builder(machine)
    product = _Product(
        b, matmul, dict(zip(node["body"].inputs, b.operands(node), strict=True)), node
    )
    if product.plan.parts == 1:
        rows = Rows(Builder(machine), node)
        product = _Product(rows.builder, matmul, rows.buffers, node)

        def epilogue(row: Index, column: Index, value: Register) -> None:
            rows.emit_at(row, column, value.lanes, {matmul.result: value})

        return [product.build(epilogue, rows.lanes)]
    partial = b.buffer(matmul.result.dtype, product.plan.parts * matmul.result.size, Space.SCRATCH)

    def keep(row: Index, column: Index, value: Register) -> None:
        b.store(partial, row * b.size(node["columns"]) + column, value)

    first = product.build(keep, machine.map_lanes)
    return [first, _sum_of_parts(Rows(Builder(machine), node), matmul, partial, product.plan.parts)]


def _sum_of_parts(rows: Rows, matmul: Node, partial: Buffer, parts: int) -> Function:
    b, size = rows.builder, matmul.result.size
    source, spread = b.reread(partial), Spread(b, size)

    def finish(row: Index, column: Index, lanes: int) -> None:
        first = row * b.size(rows.length) + column

        def add(part: Index, totals: Registers) -> Registers:
            term = b.load(source, first + part * b.size(size), lanes)
            return [rows.math.apply(prims.add, *totals, term)]

        (total,) = b.fold(1, parts, 1, [b.load(source, first, lanes)], add)
        rows.emit_at(row, column, lanes, {matmul.result: total})

    spread.cover(rows.count, rows.length, rows.lanes, finish)
    return spread.finish(kernel_name("sum_parts", parts, rows.count, rows.length))


class _Product:
    def __init__(
        self, b: Builder, matmul: Node, buffers: Mapping[Value, Buffer], kernel: Node
    ) -> None:
        (left, right), self._b = matmul.operands, b
        (self._batches, self._rows, self._k), self._columns = left.shape, kernel["columns"]
        (x, x_access), (y, y_access) = (operand_of(each, buffers) for each in (left, right))
        x_batches, down, x_steps = x_access.split(left.shape)
        y_batches, panels, y_steps, across = y_access.split(right.shape)
        b.reach(self._k)
        self._batch_runs = x_batches, y_batches
        self._factors = (
            Factor(x, b.size(x_access.offset), down, x_steps, self._rows, self._k),
            Factor(
                y, b.size(y_access.offset), merged(panels + across), y_steps, self._columns, self._k
            ),
        )
        self.plan = self._choose(matmul.attributes.get("tf32", False))

    def _tiles(self, tile: Tile) -> tuple[Dim, Dim]:
        return ceil_divide(self._rows, tile.rows), ceil_divide(self._columns, tile.columns)

    def _choose(self, allows_tf32: bool) -> _Plan:
        """The largest tile that keeps the device busy and is not mostly padding."""
        machine = self._b.machine
        gpu, k = gpu_of(machine), likely(self._k)
        plans = (
            [_Plan(core, dtype, tile, 1) for tile in tiles]
            for core, dtype, tiles in candidates(
                self._factors, gpu.matmul_tiles, gpu.mma_tiles, allows_tf32
            )
        )
        fitting = next(filter(None, (list(filter(self._fits, each)) for each in plans)), None)
        if fitting is None:
            raise IRError(f"no tile of a matmul fits {machine.name}")
        is_unbounded = not isinstance(self._k, int) and not assume_less(self._k, _MAX_UNSPLIT_K)
        most_parts = max(k // _MIN_K_IN_PART if k >= _LONG_K else 1, _MIN_PARTS * is_unbounded)

        def tasks(plan: _Plan) -> int:
            down, across = map(likely, self._tiles(plan.tile))
            return likely(self._batches) * down * across

        def area(plan: _Plan) -> int:
            return tasks(plan) * plan.tile.rows * plan.tile.columns

        snug = [each for each in fitting if area(each) <= _MAX_WASTE * area(fitting[-1])]
        busy = (each for each in snug if tasks(each) * most_parts >= machine.min_tasks)
        plan = next(busy, snug[-1])
        if tasks(plan) >= machine.min_tasks:
            return plan
        return plan._replace(parts=min(most_parts, 4 * machine.min_tasks // tasks(plan)))

    def _layouts(self, plan: _Plan) -> list[Layout]:
        pairs = zip(self._factors, plan.tile[:2], strict=True)
        return [plan.core.layout(factor, size, plan.tile.depth) for factor, size in pairs]

    def _fits(self, plan: _Plan) -> bool:
        machine, elements = self._b.machine, 2 * sum(each.size for each in self._layouts(plan))
        has_room = elements * plan.dtype.bits // 8 <= machine.shared_memory_bytes
        return has_room and plan.core.threads_for(plan.tile) <= machine.max_threads

    def build(self, ending: _Ending, most_lanes: int) -> Function:
        """With several parts, the rows of each follow those of the one before."""
        b, (kind, dtype, tile, parts) = self._b, self.plan
        core, (down, across), task = kind(b, tile, dtype), self._tiles(tile), b.index("task_id")
        left, line = task % b.divisor(across) * tile.columns, task // b.divisor(across)
        top, matrix = line % b.divisor(down) * tile.rows, line // b.divisor(down)
        batches = b.divisor(self._batches)
        part, batch = (0, matrix) if parts == 1 else (matrix // batches, matrix % batches)
        totals, math = self._accumulate(core, batch, (top, left), part), core.math
        lanes = lanes_dividing([self._columns], min(most_lanes, totals[0].lanes))
        for (below, beside), total in zip(core.places(tile.columns), totals, strict=True):
            row = top + below
            has_row = (
                None if divides(tile.rows, self._rows) else math.is_less(row, b.size(self._rows))
            )
            for first in range(0, total.lanes, lanes):
                column, has_column = left + beside + first, None
                if not divides(tile.columns, self._columns):
                    has_column = math.is_less(column, b.size(self._columns))
                with b.when(both(math, has_row, has_column)):
                    ending(
                        matrix * b.size(self._rows) + row, column, math.extract(total, first, lanes)
                    )
        name = kernel_name("matmul", self._batches * self._rows, self._k, self._columns)
        return b.finish(name, parts * self._batches * down * across, core.threads)

    def _accumulate(
        self, core: Core, batch: Index, corner: tuple[Index, Index], part: Index
    ) -> Registers:
        b, tile, layouts = self._b, core.tile, self._layouts(self.plan)
        steps, stages = ceil_divide(self._k, tile.depth), 2
        share = b.size(ceil_divide(steps, self.plan.parts))
        first, in_step = part * share, tile.depth // b.machine.max_unroll + 2
        require_short_loops(b.machine, ceil_divide(steps, self.plan.parts) * in_step)
        stop = b.size(steps) if self.plan.parts == 1 else b.minimum(first + share, b.size(steps))
        buffers = [b.buffer(core.dtype, stages * each.size, Space.SHARED) for each in layouts]
        factors = [
            each._replace(start=each.start + offset_of(b, runs, batch))
            for each, runs in zip(self._factors, self._batch_runs, strict=True)
        ]

        def tiles(step: Index) -> list[SharedTile]:
            pairs = zip(buffers, layouts, strict=True)
            return [SharedTile(x, step % stages * layout.size, layout) for x, layout in pairs]

        def fetch(step: Index, slot: Index) -> list[Callable[[], None]]:
            corners = ((each, step * tile.depth) for each in corner)
            copy = functools.partial(start_copy, b, core.threads)
            return list(map(copy, factors, corners, tiles(slot)))

        def advance(step: Index, totals: Registers) -> Registers:
            b.effect("barrier")
            # The last step fetches its own tiles again, which spares a branch.
            copies = fetch(b.minimum(step + 1, stop - 1), step + 1) if steps != 1 else []
            x, y = tiles(step)
            totals = core.multiply(x, y, totals)
            for complete in copies:
                complete()
            return totals

        is_sure = self.plan.parts == 1 and surely_less(0, self._k)
        with b.when(None if is_sure else core.math.is_less(first, stop)):
            for complete in fetch(first, first):
                complete()
        return b.fold(first, stop, 1, core.zeros(tile.columns), advance)
