"""Sorts entries, which are a key and a position. No two are equal, so the order is stable.

A workgroup sorts a block in shared memory with a bitonic network. The runs of a longer line are
then merged, several at once: an entry's place is the number of entries before it in all of them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from pyxc.ir import prims
from pyxc.ir.dims import Dim, ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.shape_env import assume_less
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register, Space
from pyxc.lower.codegen.templates.gpu.teams import (
    Grid,
    Registers,
    both,
    power_of_two,
    require_short_loops,
    threads_for,
)
from pyxc.lower.codegen.templates.tasks import kernel_name, likely
from pyxc.lower.machines import Machine

# Each declares its buffers in a stage, and gives a function of a line and a place in that line.
Reader = Callable[[Builder], Callable[[Index, Index], Register]]
Writer = Callable[[Builder], Callable[[Index, Index, Registers], None]]

_ENTRIES_FOR_A_THREAD = 8
_RUNS_IN_A_MERGE = 8
# A symbolic length gets stages enough for this many blocks. The last merges any number of runs.
_BLOCKS_IF_UNKNOWN = 64


def index_dtype(limit: Dim) -> DType:
    return DType.i32 if assume_less(limit, 1 << 30) else DType.i64


def largest_block(machine: Machine, dtypes: Sequence[DType]) -> int:
    fitting = machine.shared_memory_bytes * 8 // sum(each.bits for each in dtypes)
    return min(_ENTRIES_FOR_A_THREAD * machine.max_threads, 1 << fitting.bit_length() - 1)


class Block:
    """A workgroup's entries in shared memory. Their number is a power of two."""

    def __init__(self, b: Builder, size: int, dtypes: Sequence[DType]) -> None:
        self._b, self._math, self.size = b, Arithmetic(b), size
        self.threads, self._thread = threads_for(b.machine, size // 2), b.index("thread_id")
        self._buffers = [b.buffer(each, size, Space.SHARED) for each in dtypes]

    def slots(self, start: int, stop: int) -> AbstractContextManager[Index]:
        """A loop over this thread's share of them."""
        return self._b.loop(self._thread + start, stop, self.threads)

    def get(self, slot: Index) -> Registers:
        return [self._b.load(each, slot) for each in self._buffers]

    def put(self, slot: Index, entry: Registers, is_real: Register | None = None) -> None:
        """One that is not real sorts last."""
        for buffer, x in zip(self._buffers, entry, strict=True):
            x = self._math.apply(prims.select, is_real, x, x.dtype.highest) if is_real else x
            self._b.store(buffer, slot, x)

    def sort(self, segment: int) -> None:
        """Sorts each segment of this length, between two barriers."""
        b, math, levels = self._b, self._math, segment.bit_length() - 1
        apply = math.apply

        def step(_: Index, state: Registers) -> Registers:
            """`span` entries are being merged. The first step mirrors them, and the rest halve."""
            span, gap = state
            is_first = apply(prims.equal, apply(prims.add, gap, gap), span)
            mask = apply(prims.select, is_first, apply(prims.sub, span, 1), gap)
            with self.slots(0, self.size // 2) as pair:
                number = math.from_index(pair, DType.i32)
                low = apply(prims.add, number, apply(prims.and_, number, apply(prims.neg, gap)))
                self._order(math.to_index(low), math.to_index(apply(prims.xor, low, mask)))
            b.effect("barrier")
            is_last = apply(prims.equal, gap, 1)
            wider = apply(prims.select, is_last, apply(prims.add, span, span), span)
            return [wider, apply(prims.select, is_last, span, apply(prims.shift_right, gap, 1))]

        b.effect("barrier")
        start = [math.constant(each, DType.i32) for each in (2, 1)]
        b.fold(0, levels * (levels + 1) // 2, 1, start, step)

    def _order(self, low: Index, high: Index) -> None:
        apply, first, second = self._math.apply, self.get(low), self.get(high)
        is_tie = apply(prims.equal, first[0], second[0])
        by_key, by_position = (apply(prims.less, *pair) for pair in zip(second, first, strict=True))
        with self._b.when(apply(prims.or_, by_key, apply(prims.and_, is_tie, by_position))):
            self.put(low, second)
            self.put(high, first)


def count_leading(
    b: Builder, size: Index, limit: Dim, holds: Callable[[Index], Register]
) -> Register:
    """For how many of the first `size` places it holds, by bisection. `0 < size <= limit`."""
    math, dtype = Arithmetic(b), index_dtype(limit)
    bits = limit.bit_length() if isinstance(limit, int) else min(dtype.bits - 2, 40)
    most = math.from_index(size, dtype)

    def narrow(_: Index, state: Registers) -> Registers:
        count, step = state
        more = math.apply(prims.add, count, step)
        probed = holds(math.to_index(math.apply(prims.min_, more, most)) - 1)
        is_more = math.apply(prims.and_, probed, math.apply(prims.less_equal, more, most))
        return [
            math.apply(prims.select, is_more, more, count),
            math.apply(prims.shift_right, step, 1),
        ]

    return b.fold(0, bits, 1, [math.constant(x, dtype) for x in (0, 1 << bits - 1)], narrow)[0]


def to_scratch(lines: Dim, length: Dim, dtypes: Sequence[DType]) -> Writer:
    """Leaves the keys and the positions for a later stage."""

    def declare(b: Builder) -> Callable[[Index, Index, Registers], None]:
        buffers = [b.buffer(each, lines * length, Space.SCRATCH) for each in dtypes]

        def write(line: Index, place: Index, entry: Registers) -> None:
            for buffer, x in zip(buffers, entry, strict=True):
                b.store(buffer, line * b.size(length) + place, x)

        return write

    return declare


def sorting_stages(
    machine: Machine, lines: Dim, length: Dim, dtypes: Sequence[DType], keys: Reader, end: Writer
) -> list[Function]:
    """Puts each line's entries in ascending order. `dtypes` are an entry's, both signed."""
    most = largest_block(machine, dtypes)
    # A symbolic length gets room to grow.
    run = min(most, power_of_two(length if isinstance(length, int) else 4 * likely(length)))
    if assume_less(length, run + 1):
        return [_sort_runs(Builder(machine), lines, length, run, 1, dtypes, keys, end)]
    run, scratch = most, to_scratch(lines, length, dtypes)
    runs = ceil_divide(length, run)
    stages = [_sort_runs(Builder(machine), lines, length, run, runs, dtypes, keys, scratch)]
    planned = length if isinstance(length, int) else max(likely(length), _BLOCKS_IF_UNKNOWN * run)
    while planned > 2 * _RUNS_IN_A_MERGE * run:
        b = Builder(machine)
        stages.append(_merge(b, stages[-1], lines, length, run, _RUNS_IN_A_MERGE * run, scratch))
        run *= _RUNS_IN_A_MERGE
    return [*stages, _merge(Builder(machine), stages[-1], lines, length, run, length, end)]


def _sort_runs(
    b: Builder,
    lines: Dim,
    length: Dim,
    run: int,
    runs: Dim,
    dtypes: Sequence[DType],
    keys: Reader,
    end: Writer,
) -> Function:
    """Short runs share a block."""
    wanted = power_of_two(run * likely(lines * runs))
    size = max(run, min(wanted, 2 * b.machine.max_threads, largest_block(b.machine, dtypes)))
    math, block, read, write = Arithmetic(b), Block(b, size, dtypes), keys(b), end(b)
    first = b.index("task_id") * (size // run)

    def locate(slot: Index) -> tuple[Index, Index, Register | None]:
        number = first + slot // run
        line, place = number // b.divisor(runs), number % b.divisor(runs) * run + slot % run
        inside = (math.is_less(line, b.size(lines)), math.is_less(place, b.size(length)))
        return line, place, both(math, *inside)

    with b.when(None if isinstance(length, int) else math.is_less(0, b.size(length))):
        with block.slots(0, size) as slot:
            line, place, is_real = locate(slot)
            key = read(b.minimum(line, b.size(lines - 1)), b.minimum(place, b.size(length - 1)))
            block.put(slot, [key, math.from_index(place, dtypes[1])], is_real)
        block.sort(run)
        with block.slots(0, size) as slot:
            line, place, is_real = locate(slot)
            with b.when(is_real):
                write(line, place, block.get(slot))
    tasks = ceil_divide(lines * runs, size // run)
    return b.finish(kernel_name("sort", lines, length), tasks, block.threads)


def _merge(
    b: Builder, earlier: Function, lines: Dim, length: Dim, run: int, span: Dim, end: Writer
) -> Function:
    """Merges the runs within each span of a line."""
    keys, positions = map(b.reread, earlier.buffers(Space.SCRATCH))
    require_short_loops(b.machine, ceil_divide(span, run) * (run.bit_length() + 2))
    math, grid, write = Arithmetic(b), Grid(b, lines * length), end(b)
    with b.when(grid.is_needed):
        line, place = grid.item // b.divisor(length), grid.item % b.divisor(length)
        key, start = b.load(keys, grid.item), place // b.divisor(span) * b.size(span)
        own, stop = place - place % run, b.minimum(start + b.size(span), b.size(length))

        def count_in(first: Index, totals: Registers) -> Registers:
            is_earlier = math.is_less(first, own)

            def precedes(at: Index) -> Register:
                other = b.load(keys, line * b.size(length) + first + at)
                wins_tie = math.apply(prims.and_, is_earlier, math.apply(prims.equal, other, key))
                return math.apply(prims.or_, math.apply(prims.less, other, key), wins_tie)

            count = count_leading(b, b.minimum(stop - first, run), run, precedes)
            return [math.apply(prims.add, *totals, math.convert(count, positions.dtype))]

        totals: Registers = [math.from_index(start + place % run, positions.dtype)]
        for first, last in (start, own), (own + run, stop):
            totals = b.fold(first, last, run, totals, count_in)
        write(line, math.to_index(totals[0]), [key, b.load(positions, grid.item)])
    return grid.finish(kernel_name("merge", lines, length, run))
