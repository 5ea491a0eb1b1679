"""The sort template: a least-significant-digit radix sort, which is stable and takes linear time.

Each task sorts whole lines. It sorts the keys with their positions, back and forth between two
halves of its scratch memory, and then gathers every operand by those positions.
"""

from collections.abc import Sequence

from pyxc.ir import prims
from pyxc.ir.dims import surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.library.floats import INTEGER_OF_WIDTH
from pyxc.ir.shape_env import estimate
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Function, Register, Space
from pyxc.lower.codegen.templates.scans import around
from pyxc.lower.codegen.templates.tasks import Shares, kernel_name

_DIGIT_BITS = 8
# On a shorter line, clearing and summing the histogram would be most of the work.
_MIN_LENGTH_FOR_WIDE_DIGITS = 128


def sort(b: Builder, node: Node) -> Function:
    sources, targets, math = b.operands(node), b.results(node), Arithmetic(b)
    outer, length, inner = around(node.operands[0].shape, [node["axis"]])
    bits, count, stride = sources[0].dtype.bits, b.size(length), b.size(inner)
    digit_bits = _DIGIT_BITS // (1 + (estimate(length) < _MIN_LENGTH_FOR_WIDE_DIGITS))
    passes = bits // digit_bits
    shares = Shares(b, sources[0].size * passes, limit=outer * inner)
    key_dtype = DType.i64 if bits > DType.i32.bits else DType.i32
    position_dtype = DType.i32 if surely_less(length, int(DType.i32.highest)) else DType.i64
    keys, positions = (
        b.buffer(dtype, 2 * length * shares.count, Space.SCRATCH)
        for dtype in (key_dtype, position_dtype)
    )
    histogram = b.buffer(position_dtype, 1 << digit_bits, Space.PRIVATE)

    def half(number: Index) -> Index:
        return (2 * shares.task + number % 2) * count

    with b.loop(*shares.of(outer * inner)) as line:
        first = line // stride * count * stride + line % stride
        with b.loop(0, count) as at:
            key = _unsigned_key(math, b.load(sources[0], first + at * stride), node["descending"])
            b.store(keys, half(0) + at, math.convert(key, key_dtype))
            b.store(positions, half(0) + at, math.convert(math.from_index(at), position_dtype))
        with b.loop(0, passes) as number:
            shift = math.convert(math.from_index(number * digit_bits), key_dtype)
            _distribute(b, keys, positions, histogram, shift, half(number), half(number + 1), count)
        with b.loop(0, count) as at:
            origin = math.to_index(b.load(positions, half(passes) + at))
            for source, target in zip(sources, targets, strict=True):
                b.store(target, first + at * stride, b.load(source, first + origin * stride))
    return b.finish(kernel_name("sort", outer, length, inner), shares.count)


def _unsigned_key(math: Arithmetic, x: Register, descending: bool) -> Register:
    """Bits whose unsigned order is that of the keys."""
    x = integer_key(math, x)
    x = math.apply(prims.xor, x, x.dtype.lowest)
    return math.apply(prims.not_, x) if descending else x


def integer_key(math: Arithmetic, x: Register) -> Register:
    """An integer that sorts as `x` does. The zeros are equal, and NaN is largest."""
    if x.dtype.is_float:
        integers = INTEGER_OF_WIDTH[x.dtype.bits]
        infinity = math.bitcast(math.constant(x.dtype.highest, x.dtype), integers)
        bits = math.bitcast(x, integers)
        size = math.apply(prims.and_, bits, integers.highest)
        is_negative, is_nan = (
            math.apply(prims.less, bits, 0),
            math.apply(prims.less, infinity, size),
        )
        signed = math.apply(prims.select, is_negative, math.apply(prims.neg, size), size)
        x = math.apply(prims.select, is_nan, integers.highest, signed)
    return x


def _distribute(
    b: Builder,
    keys: Buffer,
    positions: Buffer,
    histogram: Buffer,
    shift: Register,
    source: Index,
    target: Index,
    count: Index,
) -> None:
    """One counting sort by a digit, from the half at `source` to the half at `target`."""
    math, buckets = Arithmetic(b), b.size(histogram.size)
    zero, mask = math.constant(0, histogram.dtype), math.from_index(buckets - 1)

    def claim(key: Register) -> Register:
        """Increments the counter of the key's bucket, and returns its old value."""
        shifted = math.convert(math.apply(prims.shift_right, key, shift), DType.i64)
        bucket = math.to_index(math.apply(prims.and_, shifted, mask))
        old = b.load(histogram, bucket)
        b.store(histogram, bucket, math.apply(prims.add, old, 1))
        return old

    def exclusive_sum(bucket: Index, totals: Sequence[Register]) -> Sequence[Register]:
        size = b.load(histogram, bucket)
        b.store(histogram, bucket, totals[0])
        return [math.apply(prims.add, totals[0], size)]

    with b.loop(0, buckets) as bucket:
        b.store(histogram, bucket, zero)
    with b.loop(0, count) as at:
        claim(b.load(keys, source + at))
    b.fold(0, buckets, 1, [zero], exclusive_sum)
    with b.loop(0, count) as at:
        key = b.load(keys, source + at)
        slot = target + math.to_index(claim(key))
        b.store(keys, slot, key)
        b.store(positions, slot, b.load(positions, source + at))
