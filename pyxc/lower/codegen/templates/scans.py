"""The templates that carry a value along an axis: scans, and reductions with a custom body.

Each sees its operands as `[outer, length, inner]`. Its vectors run along `inner` if they can.
"""

import functools
from collections.abc import Sequence

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.types import Shape
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register
from pyxc.lower.codegen.templates.tasks import Shares, kernel_name

Registers = Sequence[Register]


def around(shape: Shape, axes: Sequence[int]) -> tuple[Dim, Dim, Dim]:
    """The sizes before, along and after some adjacent axes."""
    first = min(axes, default=0)
    stop = first + len(axes)
    if sorted(axes) != list(range(first, stop)):
        raise IRError(f"a kernel needs adjacent axes, not {list(axes)}")
    return product(shape[:first]), product(shape[first:stop]), product(shape[stop:])


def scan(b: Builder, node: Node) -> Function:
    (source, *identity), (target,), math = b.operands(node), b.results(node), Arithmetic(b)
    outer, length, inner = around(node.result.shape, [node["axis"]])
    shares = Shares(b, source.size, limit=outer * inner)
    # A running sum in `f32` would drift.
    dtype = DType.f64 if node.op is prims.cumsum and source.dtype.is_float else source.dtype

    def line(row: Index, column: Index, lanes: int) -> None:
        def step(position: Index, totals: Registers) -> Registers:
            offset = (row * b.size(length) + position) * b.size(inner) + column
            x = math.convert(b.load(source, offset, lanes), dtype)
            if node.op is prims.cumsum:
                totals = [math.apply(prims.add, *totals, x)]
            else:
                totals = math.evaluate_region(node["body"], *totals, x)
            b.store(target, offset, math.convert(totals[0], source.dtype))
            return totals

        first = b.load(identity[0], 0) if identity else math.constant(-0.0, dtype)
        b.fold(0, b.size(length), 1, [math.broadcast(first, lanes)], step)

    shares.cover(outer, inner, b.machine.map_lanes, line)
    return b.finish(kernel_name("scan", outer, length, inner), shares.count)


def reduce(b: Builder, node: Node) -> Function:
    """A variadic reduction, such as `argmax`."""
    operands, targets, math = b.operands(node), b.results(node), Arithmetic(b)
    sources, identities = operands[: len(targets)], operands[len(targets) :]
    outer, length, inner = around(node.operands[0].shape, node["axes"])
    shares, width = Shares(b, sources[0].size, limit=outer * inner), b.machine.gather_lanes

    def combine(totals: Registers, new: Registers) -> Registers:
        return math.evaluate_region(node["body"], *totals, *new)

    def line(row: Index, column: Index, lanes: int) -> None:
        def step(lanes: int, position: Index, totals: Registers) -> Registers:
            offset = (row * b.size(length) + position) * b.size(inner) + column
            return combine(totals, [b.load(each, offset, lanes) for each in sources])

        start: Index = 0
        stop, totals = b.size(length), [b.load(each, 0) for each in identities]
        if inner == 1:
            start, wide = stop - stop % width, [math.broadcast(x, width) for x in totals]
            partial = b.fold(0, start, width, wide, functools.partial(step, width))
            totals = list(math.reduce_lanes(combine, partial))
        totals = [math.broadcast(each, lanes) for each in totals]
        results = b.fold(start, stop, 1, totals, functools.partial(step, lanes))
        for target, result in zip(targets, results, strict=True):
            b.store(target, row * b.size(inner) + column, result)

    shares.cover(outer, inner, width, line)
    return b.finish(kernel_name("reduce", outer, length, inner), shares.count)
