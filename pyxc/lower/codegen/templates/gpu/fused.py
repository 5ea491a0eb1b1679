"""The template of a fused `kernel`: a map, a row reduction, or a matmul with its epilogue."""

import functools

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import ceil_divide, surely_less
from pyxc.ir.graph import Node
from pyxc.ir.shape_env import estimate
from pyxc.lower.codegen.loops.arithmetic import Combiner
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register
from pyxc.lower.codegen.templates.addressing import lanes_dividing
from pyxc.lower.codegen.templates.gpu.matmul import matmul_stages
from pyxc.lower.codegen.templates.gpu.teams import (
    Grid,
    Registers,
    Spread,
    require_short_loops,
    team_size,
)
from pyxc.lower.codegen.templates.rows import Rows, Step
from pyxc.lower.codegen.templates.tasks import kernel_name
from pyxc.lower.machines import Machine

# A thread sums this many vectors apart from its total, which would otherwise drift.
_STEPS_IN_BLOCK = 256
# The vectors of a cache line.
_STRIP = 8


def kernel(machine: Machine, node: Node) -> list[Function]:
    nodes = node["body"].nodes
    if hero := next((each for each in nodes if each.op in prims.HEROES), None):
        if hero.op is not prims.panel_matmul or any(
            isinstance(x.op, prims.Reduction) for x in nodes
        ):
            raise IRError("this kernel was fused for a CPU, and cannot run on a GPU")
        return matmul_stages(machine, node, hero)
    if any(isinstance(each.op, prims.Reduction) for each in nodes):
        return [_TeamRows(Builder(machine), node).build()]
    return [_map(Rows(Builder(machine), node))]


def _map(rows: Rows) -> Function:
    b, name = rows.builder, kernel_name("map", rows.count, rows.length)
    spread, width = Spread(b, rows.count * rows.length), _STRIP * rows.lanes

    def in_a_strip(number: Index, column: Index, lanes: int) -> None:
        column += number // b.divisor(rows.count) * width
        with b.when(rows.math.is_less(column, b.size(rows.length))):
            rows.emit_at(number % b.divisor(rows.count), column, lanes)

    if rows.gathers and min(estimate(rows.count), estimate(rows.length)) > width:
        # A transpose. A workgroup takes a square, so that it uses whole cache lines on both sides.
        count = ceil_divide(rows.length, width) * rows.count
        b.reach(count * _STRIP)
        spread.cover(count, width, lanes_dividing([rows.length], rows.lanes), in_a_strip)
    else:
        spread.cover(rows.count, rows.length, rows.lanes, rows.emit_at)
    return spread.finish(name)


class _TeamRows(Rows):
    """A team of threads takes each row, or each vector of rows, and combines its totals."""

    def __init__(self, b: Builder, kernel: Node) -> None:
        super().__init__(b, kernel)
        self.lanes = lanes_dividing([self.count if self.is_across else self.length], self.lanes)
        b.reach(self.length)
        self._height, self._width = (self.lanes, 1) if self.is_across else (1, self.lanes)
        lines, vectors = self.count // self._height, self.length // self._width
        size = team_size(b.machine, lines, vectors, self.is_across)
        self._grid = Grid(b, lines, size, self.is_across)
        require_short_loops(b.machine, (max(self._passes.values()) + 2) * (vectors // size))

    def build(self) -> Function:
        b, grid = self.builder, self._grid
        is_alone, stop = grid.team.size == 1, b.size(self.length)
        # A spare team must still reach the barriers.
        with b.when(grid.is_needed if is_alone else None):
            start, stop = grid.team.member * self._width, stop if is_alone else grid.limit(stop)
            self.emit(grid.item * self._height, start, stop, self._height)
        return grid.finish(kernel_name("reduce", self.count, self.length))

    def _store_per_row(self, buffer: Buffer, row: Index, value: Register) -> None:
        with self._grid.as_leader():
            self.builder.store(buffer, row, value)

    def _sweep(
        self,
        step: Step,
        combine: Combiner,
        totals: Registers,
        lanes: int,
        start: Index,
        stop: Index,
    ) -> Registers:
        b, team, advance = self.builder, self._grid.team, functools.partial(step, lanes)
        stride, identities = team.size * self._width, totals
        span = stride * _STEPS_IN_BLOCK

        def block(first: Index, totals: Registers) -> Registers:
            last = b.minimum(first + span, stop)
            return combine(totals, b.fold(first, last, stride, identities, advance))

        if totals and not surely_less(self.length, 4 * span):
            totals = b.fold(start, stop, span, totals, block)
        elif team.size == 1:
            return super()._sweep(step, combine, totals, lanes, start, stop)
        else:
            totals = b.fold(start, stop, stride, totals, advance)
        if not totals:
            return totals
        totals = totals if self.is_across else self.math.reduce_lanes(combine, totals)
        return team.all_reduce(combine, totals)
