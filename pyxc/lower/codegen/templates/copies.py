"""The templates that copy blocks of memory: `copy`, `concatenate` and the slice update."""

import contextlib
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register, Space
from pyxc.lower.codegen.templates.addressing import offset_of
from pyxc.lower.codegen.templates.gpu.teams import Spread
from pyxc.lower.codegen.templates.tasks import Shares, kernel_name
from pyxc.lower.fusion.access import Run, merged


def copy(b: Builder, node: Node) -> Function:
    (source,), (target,), shares = b.operands(node), b.results(node), _shares(b, node.result.size)
    with contextlib.ExitStack() as scope:
        if node.attributes.get("may_alias"):
            is_donated = b.emit("is_same_memory", Register(DType.i1), source, target)
            scope.enter_context(b.when(Arithmetic(b).apply(prims.not_, is_donated)))
        _copy_rows(b, shares, source, 1, source.size, target, lambda _: 0)
    return shares.finish(kernel_name("copy", source.size))


def concatenate(b: Builder, node: Node) -> Function:
    parts, (target,), shares = b.operands(node), b.results(node), _shares(b, node.result.size)
    axis = node["axis"]
    rows, pitch = product(node.result.shape[:axis]), product(node.result.shape[axis:])
    start: Dim = 0
    for value, part in zip(node.operands, parts, strict=True):

        def row_start(row: Index, start: Dim = start) -> Index:
            return row * b.size(pitch) + b.size(start)

        columns = product(value.shape[axis:])
        _copy_rows(b, shares, part, rows, columns, target, row_start)
        start = start + columns
    return shares.finish(kernel_name("concatenate", rows, pitch))


def write_box(b: Builder, node: Node) -> Function:
    """Updates its first operand in place. This is the KV-cache append."""
    whole, box = (each.shape for each in node.operands[:2])
    target, update = b.operand(node, 0, Space.INOUT), b.operand(node, 1)
    pitches = [product(whole[axis + 1 :]) for axis in range(len(whole))]
    corner: Index = 0
    for axis, pitch in enumerate(pitches):
        if (room := whole[axis] - box[axis]) != 0:
            corner = corner + _start(b, node, 2 + axis, room) * b.size(pitch)
    runs = merged(map(Run, box, pitches))
    outer, columns = (runs[:-1], runs[-1].size) if runs and runs[-1].stride == 1 else (runs, 1)
    rows, shares = product(each.size for each in outer), _shares(b, update.size)
    _copy_rows(b, shares, update, rows, columns, target, lambda n: corner + offset_of(b, outer, n))
    return shares.finish(kernel_name("write", rows, columns))


def _shares(b: Builder, elements: Dim) -> Shares | Spread:
    return Spread(b, elements) if b.machine.gpu else Shares(b, elements)


def _start(b: Builder, node: Node, position: int, room: Dim) -> Index:
    """A constant comes as an argument, so the writes of a loop over rows share one kernel."""
    if (fixed := ops.splat_of(node.operands[position])) is not None:
        start = min(int(fixed), room) if isinstance(room, int) else int(fixed)
        b.reach(max(start, 0))
        return b.minimum(b.argument(max(start, 0)), b.size(room))
    # It is clamped before it becomes an index, which may be narrower.
    math = Arithmetic(b)
    given = math.apply(prims.max_, b.load(b.operand(node, position), 0), 0)
    return math.to_index(math.apply(prims.min_, given, math.from_index(b.size(room))))


def _copy_rows(
    b: Builder,
    shares: Shares | Spread,
    source: Buffer,
    rows: Dim,
    columns: Dim,
    target: Buffer,
    row_start: Callable[[Index], Index],
) -> None:
    def move(row: Index, column: Index, lanes: int) -> None:
        elements = b.load(source, row * b.size(columns) + column, lanes)
        b.store(target, row_start(row) + column, elements)

    shares.cover(rows, columns, b.machine.map_lanes, move)
