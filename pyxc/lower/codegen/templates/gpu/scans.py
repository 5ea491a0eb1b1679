"""The templates that carry a value along an axis: scans, and reductions with a custom body.

Each sees its operands as `[outer, length, inner]`, and gives a line to a team of threads. A few
long lines are cut into parts, whose totals a first stage computes.
"""

import itertools
from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.dims import Dim, ceil_divide
from pyxc.ir.graph import Node
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register, Space
from pyxc.lower.codegen.templates.gpu.teams import (
    Grid,
    Registers,
    both,
    require_short_loops,
    team_size,
)
from pyxc.lower.codegen.templates.scans import around
from pyxc.lower.codegen.templates.tasks import kernel_name
from pyxc.lower.fusion.splitting import parts_for
from pyxc.lower.machines import Machine

Shape = tuple[Dim, Dim, Dim]


def reduce(machine: Machine, node: Node) -> list[Function]:
    """A variadic reduction, such as `argmax`."""
    outer, _, inner = shape = around(node.operands[0].shape, node["axes"])
    b, stages = Builder(machine), _totals_of_parts(machine, node, shape)
    if stages:
        sources = list(map(b.reread, stages[0].buffers(Space.SCRATCH)))
        shape = outer, _parts(machine, shape), inner
    else:
        sources = [b.operand(node, at) for at in range(len(node.results))]
    return [*stages, _Lines(b, node, shape).reduce(sources, b.results(node))]


def scan(machine: Machine, node: Node) -> list[Function]:
    shape = around(node.result.shape, [node["axis"]])
    b, stages = Builder(machine), _totals_of_parts(machine, node, shape)
    totals = b.reread(*stages[0].buffers(Space.SCRATCH)) if stages else None
    lines = _Lines(b, node, shape, _parts(machine, shape))
    return [*stages, lines.scan(b.operand(node, 0), b.results(node)[0], totals)]


def _parts(machine: Machine, shape: Shape) -> int:
    outer, length, inner = shape
    return parts_for(machine, outer * inner, length, is_across=inner != 1)


def _totals_of_parts(machine: Machine, node: Node, shape: Shape) -> list[Function]:
    (outer, _, inner), parts = shape, _parts(machine, shape)
    if parts == 1:
        return []
    b = Builder(machine)
    sources = [b.operand(node, at) for at in range(len(node.results))]
    targets = [b.buffer(each.dtype, outer * parts * inner, Space.SCRATCH) for each in sources]
    return [_Lines(b, node, shape, parts).reduce(sources, targets)]


class _Lines:
    """The part of a line that this thread's team takes."""

    def __init__(self, b: Builder, node: Node, shape: Shape, parts: int = 1) -> None:
        self._b, self._math, self._node = b, Arithmetic(b), node
        self._shape, self._parts = shape, parts
        outer, length, inner = shape
        self._share, count = ceil_divide(length, parts), outer * parts * inner
        size = team_size(b.machine, count, self._share, inner != 1)
        self._grid = Grid(b, count, size, inner != 1)
        require_short_loops(b.machine, self._share // size + parts)
        self._column, rest = self._grid.item % b.divisor(inner), self._grid.item // b.divisor(inner)
        self._row, self._part = rest // parts, rest % parts
        self._start = self._part * b.size(self._share)
        self._stop = b.minimum(self._start + b.size(self._share), b.size(length))
        given = range(len(node.results), len(node.operands))
        self._identities = [b.load(b.operand(node, at), 0) for at in given] or [
            self._math.constant(-0.0, node.result.dtype)
        ]

    def _combine(self, totals: Registers, new: Registers) -> Registers:
        if self._node.op is prims.cumsum:
            return [self._math.apply(prims.add, *totals, *new)]
        return self._math.evaluate_region(self._node["body"], *totals, *new)

    def _offset(self, length: Dim, position: Index) -> Index:
        b = self._b
        return (self._row * b.size(length) + position) * b.size(self._shape[2]) + self._column

    def _total(
        self, sources: Sequence[Buffer], length: Dim, start: Index, stop: Index
    ) -> Registers:
        b, team = self._b, self._grid.team

        def step(position: Index, totals: Registers) -> Registers:
            offset = self._offset(length, position)
            return self._combine(totals, [b.load(each, offset) for each in sources])

        own = b.fold(start + team.member, stop, team.size, self._identities, step)
        return team.all_reduce(self._combine, own)

    def reduce(self, sources: Sequence[Buffer], targets: Sequence[Buffer]) -> Function:
        totals = self._total(sources, self._shape[1], self._start, self._stop)
        with self._grid.as_leader():
            for target, total in zip(targets, totals, strict=True):
                self._b.store(target, self._grid.item, total)
        return self._grid.finish(kernel_name("reduce", *self._shape))

    def scan(self, source: Buffer, target: Buffer, totals: Buffer | None) -> Function:
        """In each round, a thread scans a few neighbours, and the team scans their totals."""
        b, math, team, (identity,) = self._b, self._math, self._grid.team, self._identities
        length, count = self._shape[1], b.machine.map_lanes

        def joined(x: Register, y: Register) -> Register:
            return self._combine([x], [y])[0]

        def round_(first: Index, carried: Registers) -> Registers:
            places = [self._start + first + team.member * count + n for n in range(count)]
            offsets = [self._offset(length, b.minimum(x, b.size(length - 1))) for x in places]
            flags = [math.is_less(each, self._stop) for each in places]
            pairs = list(zip(flags, offsets, strict=True))
            xs = (
                math.apply(prims.select, flag, b.load(source, at), identity) for flag, at in pairs
            )
            own = list(itertools.accumulate(xs, joined))
            earlier, total = team.scan(self._combine, own[-1], identity)
            before = joined(carried[0], earlier)
            for (flag, offset), value in zip(pairs, own, strict=True):
                with b.when(both(math, flag, self._grid.is_needed)):
                    b.store(target, offset, joined(before, value))
            return [joined(carried[0], total)]

        start = self._total([totals], self._parts, 0, self._part) if totals else [identity]
        b.fold(0, b.size(self._share), team.size * count, start, round_)
        return self._grid.finish(kernel_name("scan", *self._shape))
