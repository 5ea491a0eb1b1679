"""The `top_k` template. It streams each row past a sorted list of the best entries so far.

An entry is a key and its place in one `i64`, so that no two are equal and the earlier is larger.
"""

from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.dims import ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register, Space
from pyxc.lower.codegen.templates.tasks import Shares, kernel_name, vector_loop

_PLACE_BITS = DType.i32.bits
_PLACE_MASK = (1 << _PLACE_BITS) - 1


def top_k(b: Builder, node: Node) -> Function:
    (source,), (target,), math = b.operands(node), b.results(node), Arithmetic(b)
    (rows, length), count = node.operands[0].shape, node["count"]
    shares, lanes = Shares(b, source.size, limit=rows), min(count, b.machine.gather_lanes)
    starts = range(1, 1 + count, lanes)
    # The list is in descending order, after a sentinel that nothing passes.
    best = b.buffer(DType.i64, 1 + ceil_divide(count, lanes) * lanes, Space.PRIVATE)

    def entry(key: Register, place: Index) -> Register:
        high = math.apply(prims.shift_left, math.convert(key, DType.i64), _PLACE_BITS)
        return math.apply(prims.or_, high, math.from_index(_PLACE_MASK - place))

    def belongs(new: Register) -> Register:
        return math.apply(prims.less, b.load(best, count), new)

    def insert(new: Register) -> None:
        """Each slot keeps its entry, or takes the new one or that of the slot before it."""
        for start in reversed(starts):
            moved = math.apply(prims.min_, b.load(best, start - 1, lanes), new)
            b.store(best, start, math.apply(prims.max_, b.load(best, start, lanes), moved))

    def larger(x: Sequence[Register], y: Sequence[Register]) -> Sequence[Register]:
        return [math.apply(prims.max_, *x, *y)]

    with b.loop(*shares.of(rows)) as row:
        first = row * b.size(length)

        def visit(column: Index, width: int) -> None:
            """Most vectors hold nothing that belongs in the list, and are skipped whole."""
            (largest,) = math.reduce_lanes(larger, [b.load(source, first + column, width)])
            with b.when(belongs(entry(largest, column))), b.loop(column, column + width) as place:
                new = entry(b.load(source, first + place), place)
                with b.when(belongs(new)):
                    insert(new)

        b.store(best, 0, math.constant(DType.i64.highest, DType.i64))
        for start in starts:
            b.store(best, start, math.constant(DType.i64.lowest, DType.i64, lanes))
        vector_loop(b, 0, b.size(length), b.machine.map_lanes, visit)
        with b.loop(0, count) as rank:
            place_bits = math.apply(prims.not_, b.load(best, 1 + rank))
            b.store(target, row * count + rank, math.apply(prims.and_, place_bits, _PLACE_MASK))
    return b.finish(kernel_name("top_k", rows, length, count), shares.count)
