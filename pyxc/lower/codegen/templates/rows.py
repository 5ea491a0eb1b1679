"""Builds the body of a fused kernel for one row, or for one vector of rows.

It passes along the row once for each reduction that depends on an earlier one. Later passes read
back the results that earlier ones stored, and recompute everything else. Every load of one position
comes before its stores, so a kernel without reductions may overwrite an operand.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.lower.codegen.loops.arithmetic import Arithmetic, Combiner
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Register
from pyxc.lower.codegen.templates.addressing import lanes_dividing, offset_of
from pyxc.lower.codegen.templates.views import operand_of
from pyxc.lower.fusion.access import Access, Runs, inner_stride

Computed = dict[Value, Register]
# Maps a number of lanes, a column and the totals so far to the next totals.
Step = Callable[[int, Index, Sequence[Register]], Sequence[Register]]

# Unrolling a window of up to 3x3 turns the offsets of its elements into constants.
_MAX_UNROLLED_WINDOW = 9


class _Point(NamedTuple):
    row: Index
    column: Index
    lanes: int


class Rows:
    """`count` rows of `length` elements. Vectors have `lanes`, except in the remainder loops."""

    def __init__(self, builder: Builder, kernel: Node) -> None:
        body = kernel["body"]
        self.builder, self.math = builder, Arithmetic(builder)
        self.count: Dim = kernel["rows"]
        self.length: Dim = kernel["columns"]
        self.is_across: bool = kernel.attributes.get("across_rows", False)
        self.buffers = dict(zip(body.inputs, builder.operands(kernel), strict=True))
        self._outputs = list(zip(body.outputs, builder.results(kernel), strict=True))
        # The values that are in memory, with the offset of each one's row.
        self._stored: dict[Value, tuple[Buffer, Index]] = {}
        # For each view of memory: its offset, and its strides down the rows and along one.
        self._accesses: dict[Node, tuple[Dim, Runs, Runs]] = {}
        # How many passes a value waits for, and whether it changes along a row.
        self._passes: dict[Value, int] = {}
        self._varies: dict[Value, bool] = {}
        self._nodes = self._needed(body.nodes, body.outputs, {})
        for node in self._nodes:
            self._analyze(node)
        self.reduces = any(isinstance(node.op, prims.Reduction) for node in self._nodes)
        self.gathers = any(map(self._gathers, self._accesses))
        self.lanes = self._choose_lanes()

    def operand(self, value: Value) -> tuple[Buffer, Access]:
        """Where an operand of the kernel's hero lies."""
        return operand_of(value, self.buffers)

    def _inputs_of(self, node: Node) -> Sequence[Value]:
        """The operands that are computed at the same point."""
        if node.op in prims.HEROES:
            return ()
        source = node.operands[0] if node.op is prims.view else None
        is_read = source is not None and (source in self.buffers or source.made_by(prims.iota))
        return node.operands[1:] if is_read else node.operands

    def _needed(self, nodes: Sequence[Node], wanted: Iterable[Value], have: Computed) -> list[Node]:
        missing, needed = set(wanted), []
        for node in reversed(nodes):
            if node.result in missing and node.result not in have:
                needed.append(node)
                if node.result not in self._stored:
                    missing.update(self._inputs_of(node))
        return needed[::-1]

    def _analyze(self, node: Node) -> None:
        inputs, result = self._inputs_of(node), node.result
        is_reduction = isinstance(node.op, prims.Reduction)
        self._passes[result] = max((self._passes[x] for x in inputs), default=0) + is_reduction
        varies = node.op in prims.HEROES or any(self._varies[x] for x in inputs)
        if node.op is prims.view and len(inputs) < len(node.operands):
            access = Access.of(node)
            down, along = access.split([self.count, result.size // self.count])
            self._accesses[node] = (access.offset, down, along)
            varies = varies or any(run.stride != 0 for run in along)
        self._varies[result] = varies and not is_reduction

    def _vector_runs(self, view: Node) -> Runs:
        _, down, along = self._accesses[view]
        return down if self.is_across else along

    def _gathers(self, view: Node) -> bool:
        stride = inner_stride(self._vector_runs(view))
        return view.operands[0] in self.buffers and stride not in (0, 1)

    def _choose_lanes(self) -> int:
        """The widest vector within which every view has one stride."""
        machine, extent = self.builder.machine, self.count if self.is_across else self.length
        lanes = machine.column_lanes if self.is_across else machine.map_lanes
        lanes = machine.gather_lanes if self.gathers else lanes
        inner = [runs[-1].size for runs in map(self._vector_runs, self._accesses) if len(runs) > 1]
        if isinstance(extent, int):
            inner += [extent] if extent % machine.gather_lanes == 0 else []
            lanes = min(lanes, 1 << extent.bit_length() - 1)
        return lanes_dividing(inner, lanes)

    def emit(
        self,
        row: Index,
        start: Index,
        stop: Index,
        row_lanes: int = 1,
        spilled: dict[Value, tuple[Buffer, Index]] | None = None,
    ) -> None:
        """Computes the columns from `start` to `stop`, which are all of them if it reduces.

        For an epilogue, `spilled` says where the hero's result for this row lies.
        """
        self._stored = dict(spilled or {})
        have: Computed = {}
        point = _Point(row, 0, row_lanes)
        for number in range(max(self._passes.values()) + 1):
            ready = [node for node in self._nodes if self._passes[node.result] == number]
            self._evaluate([n.result for n in ready if not self._varies[n.result]], point, have)
            self._pass(number, point, start, stop, have)
        for value, buffer in self._outputs:
            if self._is_per_row(value):
                self._store_per_row(buffer, row, self.math.broadcast(have[value], row_lanes))

    def _store_per_row(self, buffer: Buffer, row: Index, value: Register) -> None:
        self.builder.store(buffer, row, value)

    def emit_at(self, row: Index, column: Index, lanes: int, known: Computed | None = None) -> None:
        """Computes one vector of a kernel that does not reduce. `known` may have the hero's."""
        b, have = self.builder, dict(known or {})
        self._evaluate([value for value, _ in self._outputs], _Point(row, column, lanes), have)
        offset = row * b.size(self.length) + column
        for value, buffer in self._outputs:
            b.store(buffer, offset, self.math.broadcast(have[value], lanes))

    def _is_per_row(self, value: Value) -> bool:
        return value.size != self.count * self.length

    def _pass(self, number: int, first: _Point, start: Index, stop: Index, have: Computed) -> None:
        b, math = self.builder, self.math
        reductions = {
            node: node.op
            for node in self._nodes
            if isinstance(node.op, prims.Reduction) and self._passes[node.result] == number + 1
        }
        outputs = [
            (value, buffer)
            for value, buffer in self._outputs
            if self._passes[value] == number and not self._is_per_row(value)
        ]
        if not (reductions or outputs):
            return
        row_start = first.row * b.size(self.length)

        def step(lanes: int, column: Index, totals: Sequence[Register]) -> list[Register]:
            point, here = _Point(first.row, column, lanes), dict(have)
            self._evaluate([value for value, _ in outputs], point, here)
            for value, buffer in outputs:
                b.store(buffer, row_start + column, math.broadcast(here[value], lanes))
            pairs = zip(reductions, totals, strict=True)
            return [self._accumulate(node, total, point, here) for node, total in pairs]

        def combine(low: Sequence[Register], high: Sequence[Register]) -> list[Register]:
            return list(map(math.accumulate, (op.combine for op in reductions.values()), low, high))

        lanes = first.lanes if self.is_across else self.lanes
        totals: Sequence[Register] = [
            math.constant(op.identity(node.result.dtype), node.result.dtype, lanes)
            for node, op in reductions.items()
        ]
        totals = self._sweep(step, combine, totals, lanes, start, stop)
        have.update(zip((node.result for node in reductions), totals, strict=True))
        self._stored |= {value: (buffer, row_start) for value, buffer in outputs}

    def _sweep(
        self,
        step: Step,
        combine: Combiner,
        totals: Sequence[Register],
        lanes: int,
        start: Index,
        stop: Index,
    ) -> Sequence[Register]:
        """Takes the totals along the row, and gives each one's value for the whole of it."""
        b = self.builder
        if self.is_across and isinstance(self.length, int) and self.length <= _MAX_UNROLLED_WINDOW:
            for column in range(self.length):
                totals = step(lanes, column, totals)
            return totals
        if self.is_across:
            return b.fold(start, stop, 1, totals, functools.partial(step, lanes))
        middle = stop if divides(lanes, self.length) else stop - stop % lanes
        totals = b.fold(start, middle, lanes, totals, functools.partial(step, lanes))
        totals = totals and self.math.reduce_lanes(combine, totals)
        if middle is stop:
            return totals
        return b.fold(middle, stop, 1, totals, functools.partial(step, 1))

    def _accumulate(self, node: Node, total: Register, point: _Point, have: Computed) -> Register:
        assert isinstance(node.op, prims.Reduction)
        (term,) = node.operands
        if shaped := term.made_by(prims.reshape):
            (term,) = shaped.operands
        factors = term.made_by(prims.mul)
        if factors and node.op is prims.reduce_sum and term.dtype is DType.f32:
            self._evaluate(factors.operands, point, have)
            x, y = (have[each] for each in factors.operands)
            return self.math.multiply_add(x, y, total)
        self._evaluate([term], point, have)
        return self.math.accumulate(node.op.combine, total, have[term])

    def _evaluate(self, wanted: Iterable[Value], point: _Point, have: Computed) -> None:
        for node in self._needed(self._nodes, wanted, have):
            have[node.result] = self._value_of(node, point, have)

    def _value_of(self, node: Node, point: _Point, have: Computed) -> Register:
        if node.result in self._stored:
            buffer, row_start = self._stored[node.result]
            return self.builder.load(buffer, row_start + point.column, point.lanes)
        inputs = [have[each] for each in self._inputs_of(node)]
        if node in self._accesses:
            return self._read(node, point, *inputs)
        if node.op in (prims.view, prims.broadcast, prims.reshape):
            return inputs[0]
        return self.math.evaluate(node, *inputs)

    def _read(self, view: Node, point: _Point, shift: Register | None = None) -> Register:
        b, math, (offset, down, along) = self.builder, self.math, self._accesses[view]
        first = b.size(offset) + offset_of(b, down, point.row) + offset_of(b, along, point.column)
        stride = b.size(inner_stride(self._vector_runs(view))) if point.lanes > 1 else 0
        buffer = self.buffers.get(view.operands[0])
        if buffer is None:
            b.reach(view.operands[0].size)
            return math.convert(self._iota(first, stride, point, shift), view.result.dtype)
        if shift and shift.lanes == 1:
            first, shift = first + math.to_index(shift), None
        if not shift and stride in (0, 1):
            return b.load(buffer, first, point.lanes if stride else 1)
        offsets = [first + stride * lane for lane in range(point.lanes)]
        if shift:
            offsets = [x + math.to_index(math.extract(shift, at)) for at, x in enumerate(offsets)]
        return b.gather(buffer, offsets)

    def _iota(self, first: Index, stride: Index, point: _Point, shift: Register | None) -> Register:
        """A view of `iota` reads no memory: its value is the offset itself."""
        math = self.math
        offsets = math.from_index(first)
        if stride != 0:
            steps = math.apply(prims.mul, math.lane_numbers(point.lanes), math.from_index(stride))
            offsets = math.apply(prims.add, offsets, steps)
        return math.apply(prims.add, offsets, shift) if shift else offsets
