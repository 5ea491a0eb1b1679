"""The template of `chained_matmul`: flash attention, and each half of its gradient.

The names are attention's. A task owns panels of queries, and streams blocks of keys past each. Its
vectors run along the queries, so the softmax needs no reduction across lanes, and keys and values
are read one element at a time, through any strides. Only the panel is packed.
"""

import math
from collections.abc import Callable, Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.primitive import Primitive
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register, Space
from pyxc.lower.codegen.templates.addressing import lanes_dividing
from pyxc.lower.codegen.templates.decoding import attention_for_few
from pyxc.lower.codegen.templates.tasks import Blocks, kernel_name, likely, vector_loop
from pyxc.lower.codegen.templates.views import Matrix, Views
from pyxc.lower.fusion.access import Run
from pyxc.lower.fusion.strided import is_decoding

Registers = Sequence[Register]


def chained_matmul(b: Builder, kernel: Node) -> Function:
    if is_decoding(b.machine, kernel["body"].nodes[-1]):
        return attention_for_few(b, kernel)
    views, lanes = Views(b, kernel), b.machine.tile_columns
    query, key, *_ = views.node.operands
    batches, queries, keys = product(query.shape[:-2]), query.shape[-2], key.shape[-2]
    work = 2 * lanes * likely(keys) * static(key.shape[-1])
    spread = likely(batches * queries) // (lanes * b.machine.min_tasks)
    blocks = Blocks(queries, lanes * max(1, min(spread, b.machine.multiplications_in_task // work)))
    start, stop, batch = blocks.take(b, b.index("task_id"))
    chain = _Chain(b, views, batch, b.results(kernel))
    with b.loop(start, stop, lanes) as first:
        chain.panel(first)
    name = kernel_name("attention", batches, queries, keys, key.shape[-1])
    return b.finish(name, batches * blocks.count)


class _Chain:
    """Its private buffers are transposed: each holds one vector for each key or each column."""

    def __init__(self, b: Builder, views: Views, batch: Index, outputs: Sequence[Buffer]) -> None:
        node, self._b, self._math = views.node, b, Arithmetic(b)
        self._body, self._batch, self._outputs = node["body"], batch, outputs
        self._triangle, self._softmax = map(node.attributes.get, ("triangle", "softmax"))
        self._is_ranged = "ranged" in node.attributes
        self._queries, self._keys = (each.shape[-2] for each in node.operands[:2])
        self._lanes, self._block = b.machine.tile_columns, b.machine.keys_in_block
        matrices = [views.matrix(each, batch) for each in node.operands]
        first, last = 2 * node["dots"], -node["values"]
        self._own, self._streamed = matrices[:first:2], matrices[1:first:2]
        self._sides, self._values = matrices[first:last], matrices[last:]
        self._packed = [self._private(each.shape[-1]) for each in node.operands[:first:2]]
        self._totals = [self._private(each.shape[-1]) for each in node.operands[last:]]
        # They hold a block's dot products, and then the body's results.
        count = max(node["dots"], len(self._body.outputs))
        self._scores = [self._private(self._block) for _ in range(count)]

    def _private(self, vectors: Dim) -> Buffer:
        return self._b.buffer(DType.f32, vectors * self._lanes, Space.PRIVATE)

    def _length(self, buffer: Buffer) -> int:
        return static(buffer.size) // self._lanes

    def _load(self, buffer: Buffer, at: Index) -> Register:
        return self._b.load(buffer, at * self._lanes, self._lanes)

    def _store(self, buffer: Buffer, at: Index, value: Register) -> None:
        self._b.store(buffer, at * self._lanes, self._math.broadcast(value, self._lanes))

    def _splat(self, number: float) -> Register:
        return self._math.constant(number, DType.f32, self._lanes)

    def panel(self, first: Index) -> None:
        b, keys = self._b, self._b.size(self._keys)
        for matrix, packed in zip(self._own, self._packed, strict=True):
            read = self._column_reader(matrix, first)
            with b.loop(0, self._length(packed)) as column:
                self._store(packed, column, self._math.convert(read(column), DType.f32))
        for total in self._totals:
            with b.loop(0, self._length(total)) as column:
                self._store(total, column, self._splat(0))
        sides = [self._column_reader(each, first) for each in self._sides]
        start = first if self._triangle == "upper" else 0
        stop = b.minimum(first + self._lanes, keys) if self._triangle == "lower" else keys
        if self._is_ranged:
            low, high = (
                self._extreme(*each)
                for each in zip((prims.min_, prims.max_), sides[-2:], strict=True)
            )
            start, stop = b.maximum(start, low), b.minimum(stop, high)

        def block(key: Index, statistics: Registers) -> Registers:
            count = b.minimum(stop - key, self._block)
            self._dot_products(key, count)
            peak = self._weights(first, key, count, sides, statistics[:1])
            decay = None
            if self._softmax:
                decay, statistics = self._exponentiate(count, *statistics, *peak)
            for value, weights, total in zip(
                self._values, self._scores, self._totals, strict=False
            ):
                self._accumulate(value, key, count, weights, total, decay)
            return statistics

        initial = [self._splat(-math.inf), self._splat(0)] if self._softmax else []
        self._finish(first, b.fold(start, stop, self._block, initial, block))

    def _extreme(self, combine: Primitive, read: Callable[[Index], Register]) -> Index:
        """The least or the greatest of a side input over the panel's rows."""
        (found,) = self._math.reduce_lanes(
            lambda x, y: [self._math.apply(combine, *x, *y)], [read(0)]
        )
        return self._math.to_index(found)

    def _block_of(
        self, matrix: Matrix, width: int, key: Index, count: Index
    ) -> tuple[Matrix, Index]:
        """The rows from `key` on in `f32`, and the number that the first of them has there."""
        b, lanes = self._b, lanes_dividing([width], self._b.machine.vector_lanes)
        if matrix.buffer.dtype is DType.f32:
            return matrix, key
        wide = b.buffer(DType.f32, self._block * width, Space.PRIVATE)
        with b.loop(0, count) as row, b.loop(0, width, lanes) as column:
            part = self._math.convert(matrix.read(b, key + row, column, lanes), DType.f32)
            b.store(wide, row * width + column, self._math.broadcast(part, lanes))
        return Matrix(wide, 0, (Run(self._block, width),), (Run(width, 1),)), 0

    def _column_reader(self, matrix: Matrix, first: Index) -> Callable[[Index], Register]:
        """Reads a column of the panel's rows. Lanes past the last row repeat it."""
        b, is_whole = self._b, divides(self._lanes, self._queries)
        if not any(run.stride for run in matrix.rows):
            return lambda at: b.load(matrix.buffer, matrix.start + matrix.column(b, at))
        if is_whole and matrix.rows == (Run(self._queries, 1),):
            start = matrix.row(b, first)
            return lambda at: b.load(matrix.buffer, start + matrix.column(b, at), self._lanes)
        rows = [first + lane for lane in range(self._lanes)]
        rows = rows if is_whole else [b.minimum(each, b.size(self._queries - 1)) for each in rows]
        starts = [matrix.row(b, each) for each in rows]

        def gather(at: Index) -> Register:
            shift = matrix.column(b, at)
            return b.gather(matrix.buffer, [each + shift for each in starts])

        if any(run.stride for run in matrix.columns):
            return gather
        column = gather(0)
        return lambda _: column

    def _dot_products(self, key: Index, count: Index) -> None:
        b, height = self._b, self._b.machine.tile_rows
        for stored, packed, scores in zip(self._streamed, self._packed, self._scores, strict=False):
            matrix, first = self._block_of(stored, self._length(packed), key, count)
            with b.loop(0, count, height) as top:
                numbers = (first + b.minimum(top + below, count - 1) for below in range(height))
                rows = [matrix.row(b, each) for each in numbers]
                tile = self._tile(matrix, rows, matrix.column, packed, self._length(packed))
                for below, each in enumerate(tile):
                    self._store(scores, top + below, each)

    def _tile(
        self,
        matrix: Matrix,
        starts: Sequence[Index],
        shift: Callable[[Builder, Index], Index],
        vectors: Buffer,
        steps: Index,
    ) -> Registers:
        """The microkernel. For each start, it sums the vectors times the elements from there on."""
        b, math_ = self._b, self._math
        unroll = math.gcd(steps, b.machine.max_unroll) if isinstance(steps, int) else 1

        def step(first: Index, totals: Registers) -> Registers:
            for at in (first + more for more in range(unroll)):
                y, offset = self._load(vectors, at), shift(b, at)
                xs = (b.load(matrix.buffer, each + offset) for each in starts)
                totals = [math_.multiply_add(x, y, t) for x, t in zip(xs, totals, strict=True)]
            return totals

        return b.fold(0, steps, unroll, [self._splat(0)] * len(starts), step)

    def _weights(
        self,
        first: Index,
        key: Index,
        count: Index,
        sides: Sequence[Callable[[Index], Register]],
        peak: Registers,
    ) -> Registers:
        """Applies the body and the triangle to the block. A softmax also gets the new peak."""
        math_ = self._math
        lanes = math_.convert(math_.lane_numbers(self._lanes), DType.i32)

        def weigh(at: Index, peak: Registers) -> Registers:
            dots = [self._load(each, at) for each in self._scores[: len(self._own)]]
            weights = math_.evaluate_region(self._body, *dots, *(read(key + at) for read in sides))
            if self._triangle:
                diagonal = math_.convert(math_.from_index(key + at - first), DType.i32)
                order = (diagonal, lanes) if self._triangle == "lower" else (lanes, diagonal)
                is_seen, hidden = math_.apply(prims.less_equal, *order), -math.inf if peak else 0
                for number in range(len(self._values)):
                    weights[number] = math_.apply(prims.select, is_seen, weights[number], hidden)
            for scores, weight in zip(self._scores, weights, strict=False):
                self._store(scores, at, weight)
            # A NaN may be skipped here, since its exponential reaches the sum.
            return [math_.clamp(each, weights[0], is_upper=False) for each in peak]

        return self._b.fold(0, count, 1, peak, weigh)

    def _finite(self, peak: Register) -> Register:
        is_empty = self._math.apply(prims.equal, peak, -math.inf)
        return self._math.apply(prims.select, is_empty, 0, peak)

    def _exponentiate(
        self, count: Index, old_peak: Register, old_sum: Register, peak: Register
    ) -> tuple[Register, Registers]:
        """The online softmax. It gives the factor for earlier sums, and the new peak and sum."""
        math_, shift = self._math, self._finite(peak)

        def exponentiate(at: Index, total: Registers) -> Registers:
            score = math_.apply(prims.sub, self._load(self._scores[0], at), shift)
            weight = kept = math_.apply(prims.exp, score)
            if len(self._body.outputs) > 1:
                kept = math_.apply(prims.mul, weight, self._load(self._scores[1], at))
            self._store(self._scores[0], at, kept)
            return [math_.apply(prims.add, *total, weight)]

        (total,) = self._b.fold(0, count, 1, [self._splat(0)], exponentiate)
        decay = math_.apply(prims.exp, math_.apply(prims.sub, old_peak, shift))
        return decay, [peak, math_.multiply_add(old_sum, decay, total)]

    def _accumulate(
        self,
        value: Matrix,
        key: Index,
        count: Index,
        weights: Buffer,
        total: Buffer,
        decay: Register | None,
    ) -> None:
        b, math_, width = self._b, self._math, self._length(total)
        value, key = self._block_of(value, width, key, count)
        tiles = -(-width // b.machine.tile_rows)
        short, middle = width // tiles, width % tiles * (width // tiles + 1)
        for start, stop, height in (0, middle, short + 1), (middle, width, short):
            if start == stop:
                continue
            with b.loop(start, stop, height) as top:
                columns = [value.column(b, top + below) for below in range(height)]
                tile = self._tile(
                    value, columns, lambda b, at: value.row(b, key + at), weights, count
                )
                for below, part in enumerate(tile):
                    old = self._load(total, top + below)
                    old = math_.apply(prims.mul, old, decay) if decay else old
                    self._store(total, top + below, math_.apply(prims.add, old, part))

    def _finish(self, first: Index, statistics: Registers) -> None:
        b, math_, totals = self._b, self._math, self._totals
        if self._softmax:
            peak, divisor = statistics
            if self._softmax == "safe":
                divisor = math_.apply(
                    prims.select, math_.apply(prims.equal, divisor, 0), 1, divisor
                )
            with b.loop(0, self._length(totals[0])) as at:
                self._store(
                    totals[0], at, math_.apply(prims.div, self._load(totals[0], at), divisor)
                )
            log_total = math_.apply(prims.add, self._finite(peak), math_.apply(prims.log, divisor))
            totals = [*totals, self._private(1)]
            self._store(totals[1], 0, log_total)
        queries = b.size(self._queries)
        with b.loop(0, b.minimum(queries - first, self._lanes)) as lane:
            for total, output in zip(totals, self._outputs, strict=True):
                self._write_row(total, lane, output, self._batch * queries + first + lane)

    def _write_row(self, total: Buffer, lane: Index, output: Buffer, row: Index) -> None:
        b, width = self._b, self._length(total)

        def write(column: Index, count: int) -> None:
            offsets = [(column + at) * self._lanes + lane for at in range(count)]
            part = b.gather(total, offsets) if count > 1 else b.load(total, offsets[0])
            b.store(output, row * width + column, part)

        vector_loop(b, 0, width, b.machine.gather_lanes, write)
