"""The code that computes a kernel's results for one row, or for one vector of rows.

It passes along the row once for each reduction that needs an earlier one. Later passes read back
the results that earlier ones stored, and compute everything else again.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.lower.fusion.access import Access, Runs, inner_stride
from pyxc.lower.loops.arithmetic import Arithmetic
from pyxc.lower.loops.code import Code, Index, Register
from pyxc.lower.loops.memory import Memory, place_of

Known = dict[Value, Register]

# Unrolling a window of up to 3x3 turns the places of its elements into constants.
_LONGEST_UNROLLED = 9


class _Point(NamedTuple):
    row: Index
    column: Index
    lanes: int


class Rows:
    """`count` rows of `length` elements. Vectors have `lanes`, but for those at the very end."""

    def __init__(
        self, code: Code, kernel: Node, inputs: Sequence[Memory], outputs: Sequence[Memory]
    ) -> None:
        body = kernel["body"]
        self.code, self.math = code, Arithmetic(code)
        self.count: Dim = kernel["rows"]
        self.length: Dim = kernel["columns"]
        self.is_across: bool = kernel.attributes.get("across_rows", False)
        self.memory = dict(zip(body.inputs, inputs, strict=True))
        self._outputs = list(zip(body.outputs, outputs, strict=True))
        # Values that are in memory, and where each one's row starts.
        self._stored: dict[Value, tuple[Memory, Index]] = {}
        self._walks: dict[Node, tuple[Dim, Runs, Runs]] = {}
        # How many passes a value waits for, and whether it changes along a row.
        self._passes: dict[Value, int] = {}
        self._varies: dict[Value, bool] = {}
        self._nodes = self._needed(body.nodes, body.outputs, {})
        for node in self._nodes:
            self._study(node)
        self.reduces = any(isinstance(node.op, prims.Reduction) for node in self._nodes)
        self.gathers = any(map(self._gathers, self._walks))
        self.lanes = self._choose_lanes()

    def _inputs_of(self, node: Node) -> Sequence[Value]:
        """The operands that are computed at the same point."""
        if node.op is prims.panel_matmul:
            return ()
        source = node.operands[0] if node.op is prims.view else None
        is_read = source is not None and (source in self.memory or source.made_by(prims.iota))
        return node.operands[1:] if is_read else node.operands

    def _needed(self, nodes: Sequence[Node], wanted: Iterable[Value], known: Known) -> list[Node]:
        missing, needed = set(wanted), []
        for node in reversed(nodes):
            if node.result in missing and node.result not in known:
                needed.append(node)
                if node.result not in self._stored:
                    missing.update(self._inputs_of(node))
        return needed[::-1]

    def _study(self, node: Node) -> None:
        inputs, result = self._inputs_of(node), node.result
        is_reduction = isinstance(node.op, prims.Reduction)
        self._passes[result] = max((self._passes[x] for x in inputs), default=0) + is_reduction
        varies = node.op is prims.panel_matmul or any(self._varies[x] for x in inputs)
        if node.op is prims.view and len(inputs) < len(node.operands):
            access = Access.of(node)
            down, along = access.split([self.count, result.size // self.count])
            self._walks[node] = (access.offset, down, along)
            varies = varies or any(run.stride != 0 for run in along)
        self._varies[result] = varies and not is_reduction

    def _vector_runs(self, view: Node) -> Runs:
        _, down, along = self._walks[view]
        return down if self.is_across else along

    def _gathers(self, view: Node) -> bool:
        stride = inner_stride(self._vector_runs(view))
        return view.operands[0] in self.memory and stride not in (0, 1)

    def _choose_lanes(self) -> int:
        """The most that no view's strides change within."""
        extent = self.count if self.is_across else self.length
        lanes = 8 if self.gathers else 32 if self.is_across else 16
        inner = [runs[-1].size for runs in map(self._vector_runs, self._walks) if len(runs) > 1]
        if isinstance(extent, int):
            inner += [extent] if extent % 8 == 0 else []
            lanes = min(lanes, 1 << extent.bit_length() - 1)
        while not all(divides(lanes, size) for size in inner):
            lanes //= 2
        return lanes

    def emit(
        self,
        row: Index,
        start: Index,
        stop: Index,
        row_lanes: int = 1,
        product: dict[Value, tuple[Memory, Index]] | None = None,
    ) -> None:
        """Computes the columns from `start` to `stop`, which are all of them if it reduces."""
        self._stored = dict(product or {})
        known: Known = {}
        point = _Point(row, 0, row_lanes)
        for number in range(max(self._passes.values()) + 1):
            ready = [node for node in self._nodes if self._passes[node.result] == number]
            self._evaluate([n.result for n in ready if not self._varies[n.result]], point, known)
            self._pass(number, point, start, stop, known)
        for value, memory in self._outputs:
            if self._is_per_row(value):
                memory.store(self.math.spread(known[value], row_lanes), row)

    def _is_per_row(self, value: Value) -> bool:
        return value.size != self.count * self.length

    def _pass(self, number: int, first: _Point, start: Index, stop: Index, known: Known) -> None:
        math = self.math
        reductions = {
            node: node.op
            for node in self._nodes
            if isinstance(node.op, prims.Reduction) and self._passes[node.result] == number + 1
        }
        outputs = [
            (value, memory)
            for value, memory in self._outputs
            if self._passes[value] == number and not self._is_per_row(value)
        ]
        if not (reductions or outputs):
            return
        row_start = first.row * self.code.size(self.length)

        def step(lanes: int, column: Index, totals: Sequence[Register]) -> list[Register]:
            point, here = _Point(first.row, column, lanes), dict(known)
            self._evaluate([value for value, _ in outputs], point, here)
            for value, memory in outputs:
                memory.store(math.spread(here[value], lanes), row_start + column)
            pairs = zip(reductions, totals, strict=True)
            return [self._accumulated(node, total, point, here) for node, total in pairs]

        lanes = first.lanes if self.is_across else self.lanes
        totals: Sequence[Register] = [
            math.constant(op.identity(node.result.dtype), node.result.dtype, lanes)
            for node, op in reductions.items()
        ]
        if self.is_across and isinstance(self.length, int) and self.length <= _LONGEST_UNROLLED:
            for column in range(self.length):
                totals = step(lanes, column, totals)
        elif self.is_across:
            totals = self.code.fold(start, stop, 1, totals, functools.partial(step, lanes))
        else:
            middle = stop if divides(lanes, self.length) else stop - stop % lanes
            totals = self.code.fold(start, middle, lanes, totals, functools.partial(step, lanes))
            pairs = zip(reductions.values(), totals, strict=True)
            totals = [math.across_lanes(op.combine, total) for op, total in pairs]
            if middle is not stop:
                totals = self.code.fold(middle, stop, 1, totals, functools.partial(step, 1))
        known.update(zip((node.result for node in reductions), totals, strict=True))
        self._stored |= {value: (memory, row_start) for value, memory in outputs}

    def _accumulated(self, node: Node, total: Register, point: _Point, known: Known) -> Register:
        assert isinstance(node.op, prims.Reduction)
        (term,) = node.operands
        if shaped := term.made_by(prims.reshape):
            (term,) = shaped.operands
        factors = term.made_by(prims.mul)
        if factors and node.op is prims.reduce_sum and term.dtype is DType.f32:
            self._evaluate(factors.operands, point, known)
            return self.math.op("math.fma", *(known[each] for each in factors.operands), total)
        self._evaluate([term], point, known)
        return self.math.accumulate(node.op.combine, total, known[term])

    def _evaluate(self, wanted: Iterable[Value], point: _Point, known: Known) -> None:
        for node in self._needed(self._nodes, wanted, known):
            known[node.result] = self._value_of(node, point, known)

    def _value_of(self, node: Node, point: _Point, known: Known) -> Register:
        if node.result in self._stored:
            memory, row_start = self._stored[node.result]
            return memory.load(row_start + point.column, point.lanes)
        inputs = [known[each] for each in self._inputs_of(node)]
        if node in self._walks:
            return self._read(node, point, *inputs)
        if node.op in (prims.view, prims.broadcast, prims.reshape):
            return inputs[0]
        if node.op is prims.constant:
            return self.math.constant(node["value"], node.result.dtype)
        if node.op is prims.dimension:
            return self.math.of_index(self.code.size(node["size"]))
        if not getattr(node.op, "is_elementwise", False):
            raise IRError(f"a kernel cannot hold {node.op.name}")
        return self.math.evaluate(node, *inputs)

    def _read(self, view: Node, point: _Point, shift: Register | None = None) -> Register:
        code, (offset, down, along) = self.code, self._walks[view]
        first = code.size(offset) + place_of(code, down, point.row)
        first = first + place_of(code, along, point.column)
        stride = code.size(inner_stride(self._vector_runs(view))) if point.lanes > 1 else 0
        memory = self.memory.get(view.operands[0])
        if memory is None:
            return self.math.convert(self._counted(first, stride, point, shift), view.result.dtype)
        if shift and shift.lanes == 1:
            first, shift = first + self._as_index(shift), None
        if not shift and stride in (0, 1):
            return memory.load(first, point.lanes if stride else 1)
        places = [first + stride * lane for lane in range(point.lanes)]
        if shift:
            places = [
                each + self._as_index(self.math.lane(shift, at)) for at, each in enumerate(places)
            ]
        return memory.gather(places)

    def _counted(
        self, first: Index, stride: Index, point: _Point, shift: Register | None
    ) -> Register:
        """What a view of `iota` reads is the place itself."""
        math = self.math
        places = math.of_index(first)
        if stride != 0:
            steps = f"dense<{list(range(point.lanes))}> : vector<{point.lanes}xi64>"
            lanes = Register(self.code.constant(steps), DType.i64, point.lanes)
            places = math.apply(
                prims.add, places, math.apply(prims.mul, lanes, math.of_index(stride))
            )
        return math.apply(prims.add, places, shift) if shift else places

    def _as_index(self, x: Register) -> Index:
        return self.code.variable(f"arith.index_cast {x} : i64 to index")
