"""The template of `chained_matmul`: flash attention, and each half of its gradient.

A workgroup keeps a tile of queries in shared memory. Tiles of keys and values pass through two
more buffers in turn, one being fetched while the other is multiplied. Scores stay in registers.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, ceil_divide, divides, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.arithmetic import Arithmetic, Combiner
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register, Space
from pyxc.lower.codegen.templates.addressing import lanes_dividing
from pyxc.lower.codegen.templates.gpu.cores import Core, ScalarCore, candidates
from pyxc.lower.codegen.templates.gpu.teams import (
    Registers,
    Team,
    both,
    gpu_of,
    power_of_two,
    require_short_loops,
)
from pyxc.lower.codegen.templates.gpu.tiles import Factor, Layout, SharedTile, start_copy
from pyxc.lower.codegen.templates.tasks import kernel_name, likely
from pyxc.lower.codegen.templates.views import Matrix, Views
from pyxc.lower.fusion.access import Run
from pyxc.lower.machines import Machine, Tile

# Of a thread's 255 registers, its sums and scores may take this many. A score has temporaries.
_MAX_REGISTERS, _REGISTERS_FOR_A_SCORE = 192, 3


def chained_matmul(machine: Machine, kernel: Node) -> list[Function]:
    return [_Chain(Builder(machine), kernel).build()]


class _Chain:
    def __init__(self, b: Builder, kernel: Node) -> None:
        self._b, self._math, self._views = b, Arithmetic(b), Views(b, kernel)
        node, self._outputs = self._views.node, b.results(kernel)
        self._node, self._dots = node, node["dots"]
        self._triangle, self._softmax = map(node.attributes.get, ("triangle", "softmax"))
        self._queries, self._keys = (each.shape[-2] for each in node.operands[:2])
        b.reach(self._keys)
        self._batches = product(node.operands[0].shape[:-2])
        self._batch = b.index("task_id") % b.divisor(self._batches)
        first, last = 2 * self._dots, -node["values"]
        self._own = [self._factor(each) for each in node.operands[:first:2]]
        self._streamed = [self._factor(each) for each in node.operands[1:first:2]]
        self._values = [self._factor(each, is_value=True) for each in node.operands[last:]]
        self._sides = [self._views.matrix(x, self._batch) for x in node.operands[first:last]]
        self._core = self._choose()
        self._tile = self._core.tile
        self._team = Team(b, self._core.threads, self._core.threads_in_row)
        self._blocks = ceil_divide(self._queries, self._tile.rows)
        block = b.index("task_id") // b.divisor(self._batches)
        # Under a causal mask, the blocks with the most keys start first.
        block = b.size(self._blocks - 1) - block if self._triangle == "lower" else block
        self._top = block * self._tile.rows

    def _factor(self, value: Value, is_value: bool = False) -> Factor:
        buffer, start, rows, columns = self._views.matrix(value, self._batch)
        count, width = value.shape[-2:]
        if is_value:
            return Factor(buffer, start, columns, rows, width, count)
        return Factor(buffer, start, rows, columns, count, width)

    def _layouts(self, kind: type[Core], tile: Tile) -> tuple[list[Layout], list[Layout]]:
        """Those of the tiles that stay, and of those that pass."""

        def padded(width: Dim) -> int:
            return -(-static(width) // kind.grain) * kind.grain

        own = [kind.layout(x, tile.rows, padded(x.depth_size)) for x in self._own]
        keys = [kind.layout(x, tile.columns, padded(x.depth_size)) for x in self._streamed]
        values = [kind.layout(x, padded(x.outer_size), tile.columns) for x in self._values]
        return own, keys + values

    def _choose(self) -> Core:
        gpu = gpu_of(self._b.machine)
        factors = [*self._own, *self._streamed, *self._values]
        for kind, dtype, tiles in candidates(factors, gpu.attention_tiles, gpu.mma_attention_tiles):
            if fitting := [each for each in tiles if self._fits(kind, dtype, each)]:
                useful = (x for x in fitting if x.rows <= power_of_two(likely(self._queries)))
                return kind(self._b, next(useful, fitting[-1]), dtype)
        raise IRError(f"no tile of attention fits {self._b.machine.name}")

    def _fits(self, kind: type[Core], dtype: DType, tile: Tile) -> bool:
        machine, threads = self._b.machine, kind.threads_for(tile)
        own, passing = self._layouts(kind, tile)
        elements = sum(each.size for each in own) + 2 * max(each.size for each in passing)
        if kind is ScalarCore:
            # The weights, and the rows' peaks as threads exchange them.
            elements += tile.rows * (tile.columns * len(self._values) + tile.across)
        sums = sum(each.outer for each in passing[self._dots :])
        held = tile.rows * (sums + _REGISTERS_FOR_A_SCORE * self._dots * tile.columns) // threads
        has_room = elements * dtype.bits // 8 <= machine.shared_memory_bytes
        return has_room and held <= _MAX_REGISTERS and threads <= machine.max_threads

    def build(self) -> Function:
        b, core, tile, keys = self._b, self._core, self._tile, self._b.size(self._keys)
        layouts, passing = self._layouts(type(core), tile)
        own = [SharedTile(b.buffer(core.dtype, x.size, Space.SHARED), 0, x) for x in layouts]
        room = max(each.size for each in passing)
        buffer, factors = (
            b.buffer(core.dtype, 2 * room, Space.SHARED),
            self._streamed + self._values,
        )
        start = self._top // tile.columns * tile.columns if self._triangle == "upper" else 0
        stop = b.minimum(self._top + tile.rows, keys) if self._triangle == "lower" else keys
        last = b.size((ceil_divide(self._keys, tile.columns) - 1) * tile.columns)

        in_block = sum(each.depth // b.machine.max_unroll + 2 for each in passing)
        require_short_loops(b.machine, ceil_divide(self._keys, tile.columns) * in_block)

        def tile_at(key: Index, number: int) -> SharedTile:
            turn = number + (key // tile.columns if len(passing) % 2 else 0)
            return SharedTile(buffer, turn % 2 * room, passing[number])

        def fetch(key: Index, number: int) -> Callable[[], None]:
            target = tile_at(key, number)
            key = b.minimum(key, last) if number == 0 else key
            corner = (key, 0) if number < self._dots else (0, key)
            return start_copy(b, core.threads, factors[number], corner, target)

        def multiply(
            key: Index, number: int, left: SharedTile | Registers, totals: Registers
        ) -> Registers:
            b.effect("barrier")
            is_last = number + 1 == len(passing)
            complete = fetch(key + tile.columns, 0) if is_last else fetch(key, number + 1)
            totals = core.multiply(left, tile_at(key, number), totals)
            complete()
            return totals

        zeros = [core.zeros(each.outer) for each in passing[self._dots :]]
        starts = (-math.inf, 0) if self._softmax else ()
        statistics = [[self._math.constant(x, DType.f32)] * len(core.rows) for x in starts]

        def grouped(carried: Registers) -> list[Registers]:
            left = iter(carried)
            return [list(itertools.islice(left, len(each))) for each in (*zeros, *statistics)]

        def block(key: Index, carried: Registers) -> Registers:
            dots = [multiply(key, n, x, core.zeros(tile.columns)) for n, x in enumerate(own)]
            weights, totals = self._weights(key, dots), grouped(carried)
            if self._softmax:
                weights, totals = self._exponentiate(weights, *totals)
            for at, left in enumerate(list(map(core.as_left, weights))):
                totals[at] = multiply(key, self._dots + at, left, totals[at])
            return [each for group in totals for each in group]

        with b.when(self._math.is_less(start, stop)):
            copies = zip(self._own, own, strict=True)
            endings = [start_copy(b, core.threads, x, (self._top, 0), to) for x, to in copies]
            for complete in [*endings, fetch(start, 0)]:
                complete()
        initial = [each for group in (*zeros, *statistics) for each in group]
        totals = grouped(b.fold(start, stop, tile.columns, initial, block))
        totals = [self._normalize(*totals)] if self._softmax else totals
        for number, each in enumerate(totals):
            self._write(number, passing[self._dots + number].outer, each)
        sizes = self._batches, self._queries, self._keys, self._own[0].depth_size
        return b.finish(
            kernel_name("attention", *sizes), self._batches * self._blocks, core.threads
        )

    def _weights(self, key: Index, dots: Sequence[Registers]) -> list[Registers]:
        """The body's results for a tile of scores, with the keys that a row cannot see hidden."""
        math_, results, lanes = self._math, [], dots[0][0].lanes
        places = self._core.places(self._tile.columns)
        for (below, beside), *products in zip(places, *dots, strict=True):
            row, column = self._top + below, key + beside
            sides = (self._side(each, row, column, lanes) for each in self._sides)
            weights = math_.evaluate_region(self._node["body"], *products, *sides)
            if flags := list(filter(None, (self._sees(row, column + n) for n in range(lanes)))):
                is_seen, hidden = self._b.pack(flags), -math.inf if self._softmax else 0
                for number in range(len(self._values)):
                    weights[number] = math_.apply(prims.select, is_seen, weights[number], hidden)
            results.append(weights)
        return list(zip(*results, strict=True))

    def _sees(self, row: Index, column: Index) -> Register | None:
        math_, is_whole = self._math, divides(self._tile.columns, self._keys)
        exists = None if is_whole else math_.is_less(column, self._b.size(self._keys))
        low, high = (column, row) if self._triangle == "lower" else (row, column)
        return both(math_, exists, math_.is_less(low, high + 1) if self._triangle else None)

    def _side(self, side: Matrix, row: Index, column: Index, lanes: int) -> Register:
        b = self._b
        if not divides(self._tile.rows, self._queries):
            row = b.minimum(row, b.size(self._queries - 1))
        start = side.row(b, row)
        if not any(run.stride for run in side.columns):
            return b.load(side.buffer, start)
        if side.columns == (Run(self._keys, 1),) and divides(lanes, self._keys):
            return b.load(side.buffer, start + b.minimum(column, b.size(self._keys) - lanes), lanes)
        columns = (b.minimum(column + n, b.size(self._keys - 1)) for n in range(lanes))
        return b.gather(side.buffer, [start + side.column(b, each) for each in columns])

    def _finite(self, peak: Register) -> Register:
        is_empty = self._math.apply(prims.equal, peak, -math.inf)
        return self._math.apply(prims.select, is_empty, 0, peak)

    def _larger(self, peaks: Registers, others: Registers) -> Registers:
        """A NaN in `others` may be skipped here, since its exponential reaches the sum."""
        return [self._math.clamp(x, y, is_upper=False) for x, y in zip(peaks, others, strict=True)]

    def _added(self, sums: Registers, others: Registers) -> Registers:
        return [self._math.apply(prims.add, x, y) for x, y in zip(sums, others, strict=True)]

    def _along_rows(self, combine: Combiner, starts: Registers, values: Registers) -> Registers:
        """Combines each row's start with this thread's values in that row."""
        totals = [self._math.broadcast(each, values[0].lanes) for each in starts]
        for column in zip(*self._core.by_row(values), strict=True):
            totals = list(combine(totals, column))
        return self._math.reduce_lanes(combine, totals)

    def _each_in_row(self, op: Primitive, values: Registers, per_row: Registers) -> Registers:
        rows = zip(self._core.by_row(values), per_row, strict=True)
        return [self._math.apply(op, each, other) for row, other in rows for each in row]

    def _exponentiate(
        self, results: Sequence[Registers], totals: Registers, old_peaks: Registers, sums: Registers
    ) -> tuple[list[Registers], list[Registers]]:
        """The online softmax. A row's threads agree on its peak, and each keeps its own sum."""
        apply, (scores, *factors) = self._math.apply, results
        peaks = self._team.all_reduce(
            self._larger, self._along_rows(self._larger, old_peaks, scores)
        )
        shifts = list(map(self._finite, peaks))
        pairs = zip(old_peaks, shifts, strict=True)
        decays = [apply(prims.exp, apply(prims.sub, *pair)) for pair in pairs]
        weights = [apply(prims.exp, x) for x in self._each_in_row(prims.sub, scores, shifts)]
        zeros = [self._math.constant(0, DType.f32)] * len(sums)
        sums = list(
            map(
                self._math.multiply_add, sums, decays, self._along_rows(self._added, zeros, weights)
            )
        )
        for each in factors:
            weights = [apply(prims.mul, *pair) for pair in zip(weights, each, strict=True)]
        return [weights], [self._each_in_row(prims.mul, totals, decays), peaks, sums]

    def _has_row(self, row: Index) -> Register | None:
        is_whole = divides(self._tile.rows, self._queries)
        return None if is_whole else self._math.is_less(row, self._b.size(self._queries))

    def _normalize(self, totals: Registers, peaks: Registers, sums: Registers) -> Registers:
        """It also writes each row's log-sum-exp."""
        b, apply, sums = self._b, self._math.apply, self._team.all_reduce(self._added, sums)
        if self._softmax == "safe":
            sums = [apply(prims.select, apply(prims.equal, each, 0), 1, each) for each in sums]
        is_leader = self._math.is_less(self._team.member, 1)
        for below, peak, total in zip(self._core.rows, peaks, sums, strict=True):
            row = self._top + below
            with b.when(both(self._math, is_leader, self._has_row(row))):
                log_total = apply(prims.add, self._finite(peak), apply(prims.log, total))
                b.store(self._outputs[1], self._batch * b.size(self._queries) + row, log_total)
        return self._each_in_row(prims.div, totals, sums)

    def _write(self, number: int, padded: int, totals: Registers) -> None:
        b, math_, width = self._b, self._math, static(self._values[number].outer_size)
        lanes = lanes_dividing([width], totals[0].lanes)
        for (below, beside), total in zip(self._core.places(padded), totals, strict=True):
            row = self._top + below
            start = (self._batch * b.size(self._queries) + row) * width + beside
            for first in range(0, total.lanes, lanes):
                has_column = None if width == padded else math_.is_less(beside + first, width)
                with b.when(both(math_, self._has_row(row), has_column)):
                    b.store(
                        self._outputs[number], start + first, math_.extract(total, first, lanes)
                    )
