"""The scatter template. It sorts the updates by row, and one thread applies each row's in order.

A long run of updates to one row would keep that thread busy alone, so the blocks that lie inside
such a run are totalled first.
"""

from collections.abc import Callable

from pyxc.ir import prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.primitive import PRIMITIVES
from pyxc.ir.shape_env import assume_less
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register, Space
from pyxc.lower.codegen.templates.gpu import ordering
from pyxc.lower.codegen.templates.gpu.teams import Registers, Spread, require_short_loops
from pyxc.lower.codegen.templates.tasks import kernel_name
from pyxc.lower.machines import Machine

# So few updates are applied one after the other, by a thread for each column.
_MAX_UNSORTED = 16
_UPDATES_IN_BLOCK = 256
_MAX_WITHOUT_BLOCKS = 8 * _UPDATES_IN_BLOCK


def scatter(machine: Machine, node: Node) -> list[Function]:
    count, height = node.operands[1].size, node.result.shape[0]
    if assume_less(count, _MAX_UNSORTED + 1):
        return [_Updates(Builder(machine), node).apply_in_turn()]
    dtypes = ordering.index_dtype(height), ordering.index_dtype(count)

    def rows(b: Builder) -> Callable[[Index, Index], Register]:
        indices = b.operand(node, 1)
        return lambda _, at: Arithmetic(b).convert(_row(b, node, indices, at), dtypes[0])

    end = ordering.to_scratch(1, count, dtypes)
    stages = ordering.sorting_stages(machine, 1, count, dtypes, rows, end)
    entries, totals = stages[-1].buffers(Space.SCRATCH), None
    if node["accumulate"] and not assume_less(count, _MAX_WITHOUT_BLOCKS):
        stages.append(_Updates(Builder(machine), node).total_blocks(entries))
        (totals,) = stages[-1].buffers(Space.SCRATCH)
    return [*stages, _Updates(Builder(machine), node).apply_sorted(entries, totals)]


def _row(b: Builder, node: Node, indices: Buffer, number: Index) -> Register:
    """An update's row, or -1 if it is out of range."""
    math = Arithmetic(b)
    row = math.convert(b.load(indices, number), DType.i64)
    is_below = math.apply(prims.less, row, math.from_index(b.size(node.result.shape[0])))
    return math.apply(prims.select, is_below, math.apply(prims.max_, row, -1), -1)


class _Updates:
    def __init__(self, b: Builder, node: Node) -> None:
        self._b, self._math, self._node = b, Arithmetic(b), node
        self._count, self._width = node.operands[1].size, product(node.result.shape[1:])
        self._updates = b.operand(node, 2)
        self._spread = Spread(b, self._updates.size)
        self._combine = PRIMITIVES[node.attributes.get("combine", "add")]

    def _offset(self, row: Index, column: Index) -> Index:
        return row * self._b.size(self._width) + column

    def _cover(self, kind: str, rows: Dim, body: Callable[[Index, Index, int], None]) -> Function:
        self._spread.cover(rows, self._width, self._b.machine.map_lanes, body)
        return self._spread.finish(kernel_name(kind, self._count, self._width))

    def apply_in_turn(self) -> Function:
        b, math, node = self._b, self._math, self._node
        table, indices = b.operand(node, 0, Space.INOUT), b.operand(node, 1)

        def update(_: Index, column: Index, lanes: int) -> None:
            with b.loop(0, b.size(self._count)) as number:
                row = _row(b, node, indices, number)
                with b.when(math.apply(prims.less_equal, 0, row)):
                    new = b.load(self._updates, self._offset(number, column), lanes)
                    offset = self._offset(math.to_index(row), column)
                    if node["accumulate"]:
                        new = math.apply(self._combine, b.load(table, offset, lanes), new)
                    b.store(table, offset, new)

        return self._cover("scatter", 1, update)

    def _sorted(self, positions: Buffer, column: Index, lanes: int) -> Callable[[Index], Register]:
        def update(place: Index) -> Register:
            number = self._math.to_index(self._b.load(positions, place))
            return self._b.load(self._updates, self._offset(number, column), lanes)

        return update

    def _fold(
        self, total: Register, start: Index, stop: Index, term: Callable[[Index], Register]
    ) -> Register:
        def step(at: Index, totals: Registers) -> Registers:
            return [self._math.apply(self._combine, *totals, term(at))]

        return self._b.fold(start, stop, 1, [total], step)[0]

    def total_blocks(self, entries: list[Buffer]) -> Function:
        b, blocks = self._b, self._count // _UPDATES_IN_BLOCK
        rows, positions = map(b.reread, entries)
        totals = b.buffer(self._updates.dtype, blocks * self._width, Space.SCRATCH)

        def total(block: Index, column: Index, lanes: int) -> None:
            first, update = block * _UPDATES_IN_BLOCK, self._sorted(positions, column, lanes)
            ends = b.load(rows, first), b.load(rows, first + _UPDATES_IN_BLOCK - 1)
            with b.when(self._math.apply(prims.equal, *ends)):
                whole = self._fold(update(first), first + 1, first + _UPDATES_IN_BLOCK, update)
                b.store(totals, self._offset(block, column), whole)

        return self._cover("scatter_totals", blocks, total)

    def apply_sorted(self, entries: list[Buffer], totals: Buffer | None) -> Function:
        b, math, count = self._b, self._math, self._b.size(self._count)
        table, (rows, positions) = b.operand(self._node, 0, Space.INOUT), map(b.reread, entries)
        require_short_loops(b.machine, self._count // _UPDATES_IN_BLOCK + _MAX_WITHOUT_BLOCKS)
        blocks = b.reread(totals) if totals else None

        def apply(place: Index, column: Index, lanes: int) -> None:
            """Only the thread at the end of a row's run does anything."""
            row, update = b.load(rows, place), self._sorted(positions, column, lanes)
            differs = math.apply(
                prims.not_equal, b.load(rows, b.minimum(place + 1, count - 1)), row
            )
            is_last = math.apply(prims.or_, differs, math.is_less(count - 2, place))
            with b.when(math.apply(prims.and_, is_last, math.apply(prims.less_equal, 0, row))):
                offset = self._offset(math.to_index(row), column)
                if not self._node["accumulate"]:
                    b.store(table, offset, update(place))
                    return

                def is_earlier(at: Index) -> Register:
                    return math.apply(prims.less, b.load(rows, at), row)

                stop, total = place + 1, b.load(table, offset, lanes)
                start = math.to_index(ordering.count_leading(b, stop, self._count, is_earlier))
                if blocks:
                    first = (start + _UPDATES_IN_BLOCK - 1) // _UPDATES_IN_BLOCK
                    last = b.maximum(first, stop // _UPDATES_IN_BLOCK)
                    total = self._fold(
                        total, start, b.minimum(first * _UPDATES_IN_BLOCK, stop), update
                    )
                    total = self._fold(
                        total, first, last, lambda n: b.load(blocks, self._offset(n, column), lanes)
                    )
                    start = last * _UPDATES_IN_BLOCK
                b.store(table, offset, self._fold(total, start, stop, update))

        return self._cover("scatter", self._count, apply)
