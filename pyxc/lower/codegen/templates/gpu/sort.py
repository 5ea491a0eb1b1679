"""The templates of `sort` and `top_k`."""

from collections.abc import Callable

from pyxc.ir import prims
from pyxc.ir.dims import Dim, ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.shape_env import assume_less
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Function, Register, Space
from pyxc.lower.codegen.templates.gpu import ordering
from pyxc.lower.codegen.templates.gpu.teams import Registers, power_of_two, require_short_loops
from pyxc.lower.codegen.templates.scans import around
from pyxc.lower.codegen.templates.sort import integer_key
from pyxc.lower.codegen.templates.tasks import kernel_name, likely
from pyxc.lower.machines import Machine

_WORDS = (DType.i32, DType.i32)
# For a symbolic length that may be far above its estimate.
_MIN_PARTS = 16


def sort(machine: Machine, node: Node) -> list[Function]:
    outer, length, inner = around(node.operands[0].shape, [node["axis"]])
    key_dtype = DType.i64 if node.operands[0].dtype.bits > 32 else DType.i32

    def offset(b: Builder, line: Index, place: Index) -> Index:
        stride = b.divisor(inner)
        return (line // stride * b.size(length) + place) * stride + line % stride

    def keys(b: Builder) -> Callable[[Index, Index], Register]:
        source, math = b.operand(node, 0), Arithmetic(b)

        def read(line: Index, place: Index) -> Register:
            key = integer_key(math, b.load(source, offset(b, line, place)))
            key = math.convert(key, key_dtype)
            return math.apply(prims.not_, key) if node["descending"] else key

        return read

    def results(b: Builder) -> Callable[[Index, Index, Registers], None]:
        pairs = list(zip(b.operands(node), b.results(node), strict=True))

        def write(line: Index, place: Index, entry: Registers) -> None:
            origin = offset(b, line, Arithmetic(b).to_index(entry[1]))
            for source, target in pairs:
                b.store(target, offset(b, line, place), b.load(source, origin))

        return write

    dtypes = key_dtype, ordering.index_dtype(length)
    return ordering.sorting_stages(machine, outer * inner, length, dtypes, keys, results)


def top_k(machine: Machine, node: Node) -> list[Function]:
    """A few long rows are cut into parts, and a second stage chooses among the best of each."""
    (rows, length), count = node.operands[0].shape, node["count"]
    room = ordering.largest_block(machine, _WORDS) - count
    parts = -(-likely(length) // room)
    if not isinstance(length, int) and not assume_less(length, _MIN_PARTS * parts * room):
        parts = max(parts, _MIN_PARTS)
    parts = min(parts, -(-4 * machine.min_tasks // likely(rows)))
    b = Builder(machine)
    source, math = b.operand(node, 0), Arithmetic(b)

    def entry(row: Index, place: Index) -> Registers:
        key = math.apply(prims.not_, b.load(source, row * b.size(length) + place))
        return [key, math.from_index(place, DType.i32)]

    if parts == 1:
        return [_select(b, node, length, 1, entry, _places(b, node))]
    kept = ordering.to_scratch(rows * parts, count, _WORDS)(b)
    first, second = _select(b, node, length, parts, entry, kept), Builder(machine)
    best = list(map(second.reread, first.buffers(Space.SCRATCH)))

    def candidate(row: Index, place: Index) -> Registers:
        return [second.load(each, row * (parts * count) + place) for each in best]

    return [first, _select(second, node, parts * count, 1, candidate, _places(second, node))]


def _places(b: Builder, node: Node) -> Callable[[Index, Index, Registers], None]:
    (target,) = b.results(node)

    def write(row: Index, rank: Index, entry: Registers) -> None:
        b.store(target, row * node["count"] + rank, Arithmetic(b).convert(entry[1], DType.i64))

    return write


def _select(
    b: Builder,
    node: Node,
    length: Dim,
    parts: int,
    read: Callable[[Index, Index], Registers],
    write: Callable[[Index, Index, Registers], None],
) -> Function:
    """Keeps the best entries so far at the start of a block, and sorts new ones in behind them."""
    rows, count, share = node.operands[0].shape[0], node["count"], ceil_divide(length, parts)
    math, task, size = Arithmetic(b), b.index("task_id"), ordering.largest_block(b.machine, _WORDS)
    size = min(size, power_of_two(share + count)) if isinstance(share, int) else size
    levels = size.bit_length()
    in_round = levels * levels // 2 * (size // (2 * b.machine.max_threads) + 2)
    require_short_loops(b.machine, ceil_divide(share, size - count) * in_round)
    block, start = ordering.Block(b, size, _WORDS), task % parts * b.size(share)
    stop = b.minimum(start + b.size(share), b.size(length))
    with block.slots(0, count) as slot:
        block.put(slot, [math.constant(each.highest, each) for each in _WORDS])
    with b.loop(start, stop, size - count) as first:
        with block.slots(count, size) as slot:
            place = first + slot - count
            entry = read(task // parts, b.minimum(place, stop - 1))
            block.put(slot, entry, math.is_less(place, stop))
        block.sort(size)
    with block.slots(0, count) as slot:
        write(task, slot, block.get(slot))
    return b.finish(kernel_name("top_k", rows, length, count), rows * parts, block.threads)
