"""Seeded random graphs that are well typed, with inputs to run them on.

Floats are small multiples of a quarter, or NaN, an infinity or a signed zero. A result that two
right implementations may round differently is marked inexact and feeds no other node, so a last
bit never grows into a different branch or index.
"""

import math
import random
from typing import NamedTuple

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.builder import building, trace
from pyxc.ir.dims import product, resolve, symbol
from pyxc.ir.dtypes import DType, Kind
from pyxc.ir.graph import Graph, Value
from pyxc.ir.types import TensorType

N = symbol("n")
FLAG, INDEX = TensorType(DType.i1, ()), TensorType(DType.i64, ())


class Case(NamedTuple):
    graph: Graph
    inputs: list[np.ndarray]
    is_exact: list[bool]  # For each output.


def random_case(seed, steps=12, strands=1, symbolic=None, moves=None, kind=None):
    """A graph of `strands` unconnected parts, each grown by `steps` of `moves` (default: all).

    Unless `symbolic` says, one graph in four has a symbolic dimension. Its checks may fail.
    `kind` is a subclass of `Strand`, for other sizes.
    """
    rng = random.Random(seed)
    symbolic = rng.random() < 0.25 if symbolic is None else symbolic
    graph, arrays, is_exact = Graph(), [], []
    kind = kind or Strand
    sizes = {name: rng.randint(1, kind.largest_symbol) for name in kind.symbols if symbolic}

    def new_input(type_):
        graph.inputs.append(Value(type_))
        arrays.append(random_array(rng, type_.dtype, type_.resolved_shape(sizes)))
        if type_.is_static and rng.random() < 0.25:
            graph.parameters |= {len(arrays) - 1}
        return graph.inputs[-1]

    if symbolic:
        new_input(TensorType(DType.f32, tuple(map(symbol, sizes))))
    with building(graph):
        for _ in range(strands):
            strand, first = kind(rng, sizes, moves or MOVES, new_input), len(graph.nodes)
            strand.grow(steps)
            read = {operand for node in graph.nodes[first:] for operand in node.operands}
            exact = [x for x in strand.pool if rng.random() < (0.1 if x in read else 0.9)]
            graph.outputs += exact + strand.inexact
            is_exact += [True] * len(exact) + [False] * len(strand.inexact)
    return Case(graph, arrays, is_exact)


def random_array(rng, dtype, shape):
    if dtype.is_complex:
        pairs = random_array(rng, dtype.part, (math.prod(shape), 2))
        return pairs.view(dtype.numpy).reshape(shape)

    def element():
        if dtype is DType.i1:
            return rng.random() < 0.5
        if rng.random() < 0.8:
            return rng.randint(-12, 12) / 4 if dtype.is_float else rng.randint(-2, 6)
        if dtype.is_float:
            return rng.choice([math.nan, math.inf, -math.inf, 0.0, -0.0])
        return rng.choice([dtype.lowest, dtype.highest, rng.randint(dtype.lowest, dtype.highest)])

    return dtype.cast(np.array([element() for _ in range(math.prod(shape))])).reshape(shape)


class Strand:
    """The values that the next move may read. In a region, `new_input` is None."""

    most_elements = 400
    largest_symbol = 5
    symbols = "n"

    def __init__(self, rng, sizes, moves, new_input, pool=(), depth=0):
        self.rng, self.sizes, self.moves, self.new_input = rng, sizes, moves, new_input
        self.pool, self.inexact, self.depth = list(pool), [], depth

    def grow(self, steps):
        move = None
        for _ in range(steps):
            # Passes look for chains of one kind of op.
            if move is None or self.rng.random() < 0.75:
                move = self.rng.choice(self.moves)
            made = move(self)
            for x in [made] if isinstance(made, Value) else made or []:
                if resolve(x.size, self.sizes) <= self.most_elements and x not in self.pool:
                    self.pool.append(x)

    def rounded(self, x):
        """Keeps a float that may be rounded either way out of the pool."""
        if not x.dtype.is_inexact:
            return x
        self.inexact.append(x)
        return None

    def dtype(self, kind=Kind.ANY):
        common = [DType.f32, DType.f32, DType.i64, DType.i64]
        return self.rng.choice([each for each in [*DType, *common] if each.kind in kind])

    def dim(self):
        if self.sizes and self.rng.random() < 0.25:
            return N
        return 0 if self.rng.random() < 0.03 else self.rng.randint(1, 4)

    def shape(self, least_rank=0):
        return tuple(self.dim() for _ in range(max(least_rank, self.rng.choice([0, 1, 2, 2, 3]))))

    def axes(self, x):
        return tuple(axis for axis in range(x.rank) if self.rng.random() < 0.6)

    def pick(self, kind=Kind.ANY, least_rank=0):
        fitting = [x for x in self.pool if x.dtype.kind in kind and x.rank >= least_rank]
        if fitting and self.rng.random() < 0.9:
            return fitting[-1] if self.rng.random() < 0.7 else self.rng.choice(fitting)
        return self.fresh(TensorType(self.dtype(kind), self.shape(least_rank)))

    def of_type(self, type_):
        fitting = [x for x in self.pool if x.type == type_]
        if fitting and self.rng.random() < 0.6:
            return self.rng.choice(fitting)
        return self.fresh(type_)

    def fresh(self, type_):
        rng, dtype = self.rng, type_.dtype
        if self.new_input and rng.random() < 0.65:
            return self.new_input(type_)
        if type_.is_static and rng.random() < 0.4:
            return prims.constant(value=random_array(rng, dtype, type_.shape))
        if type_.rank and dtype is not DType.i1 and rng.random() < 0.3:
            return ops.iota(type_.shape, rng.randrange(type_.rank), dtype)
        return ops.full(type_, rng.choice([0, 1, -1, 2, -0.0, random_array(rng, dtype, ())]))

    def region(self, input_types, output_types):
        def body(*inputs):
            inner = type(self)(self.rng, self.sizes, self.moves, None, inputs, self.depth + 1)
            inner.grow(self.rng.randint(0, 3))
            return [inner.of_type(each) for each in output_types]

        return trace(body, *input_types)


class ManySymbols(Strand):
    """IREE cannot bound a product of several symbols, and takes other paths for it."""

    symbols = "nmk"

    def dim(self):
        is_symbol = self.rng.random() < 0.8
        return symbol(self.rng.choice(self.symbols)) if is_symbol else self.rng.randint(1, 4)

    def shape(self, least_rank=0):
        return tuple(self.dim() for _ in range(max(least_rank, self.rng.choice([1, 2, 3, 3]))))


def unary(s):
    kinds = {prims.neg: Kind.NUMBER, prims.abs_: Kind.NUMBER, prims.not_: Kind.BITS}
    op, kind = s.rng.choice([*kinds.items(), (prims.floor, Kind.FLOAT), (prims.barrier, Kind.ANY)])
    return op(s.pick(kind))


def arithmetic(s):
    op, x = s.rng.choice([prims.add, prims.sub, prims.max_, prims.min_]), s.pick(Kind.NUMBER)
    return op(*s.rng.sample([x, s.of_type(x.type)], 2))


def multiply(s):
    x = s.pick(Kind.NUMBER)
    y = s.of_type(x.type)
    if x.dtype.is_float and s.rng.random() < 0.6:
        # These factors round nothing, so a fused multiply-add gives the same sum.
        return x * s.rng.choice([1, -1, 0, 2]) if s.rng.random() < 0.7 else x / 2
    if s.rng.random() < 0.6:
        return s.rounded(x * y)
    return s.rounded(x / (y if x.dtype.is_float else ops.where(ops.equal(y, 0), 1, y)))


def transcendental(s):
    x = s.pick(Kind.FLOAT)
    op = s.rng.choice([prims.sqrt, prims.rsqrt, prims.exp, prims.log, prims.tanh, prims.erf, None])
    if s.rng.random() < 0.15:
        return s.rounded(prims.cos(x))
    return s.rounded(op(x) if op else prims.pow_(x, s.of_type(x.type)))


def bitwise(s):
    op = s.rng.choice([prims.and_, prims.or_, prims.xor, prims.shift_left, prims.shift_right])
    x = s.pick(Kind.INTEGER if op in (prims.shift_left, prims.shift_right) else Kind.BITS)
    return op(x, s.of_type(x.type))


def compare(s):
    op = s.rng.choice([prims.equal, prims.not_equal, prims.less, prims.less_equal])
    x = s.pick(Kind.ANY if op in prims.COMMUTATIVE else Kind.NUMBER)
    return op(*s.rng.sample([x, s.of_type(x.type)], 2))


def select(s):
    condition = s.pick(Kind.BOOL)
    type_ = condition.type.with_dtype(s.dtype())
    return prims.select(condition, s.of_type(type_), s.of_type(type_))


def convert(s):
    x, dtype = s.pick(), s.dtype()
    if x.dtype.is_complex and dtype.kind is Kind.INTEGER:
        x = prims.real(x)
    if x.dtype.is_float and dtype.kind is Kind.INTEGER:
        x = ops.where(prims.abs_(x) < 1000, x, 0)  # C leaves the rest undefined.
    if x.dtype.kind is Kind.INTEGER and dtype.is_inexact:
        x = x & 127  # Large floats would make later sums round.
    return prims.convert(x, dtype=dtype)


def complex_parts(s):
    z = s.pick(Kind.COMPLEX)
    other = s.rng.choice([prims.add, prims.sub])(-z, s.of_type(z.type))
    return [prims.complex_(prims.imag(z), prims.real(other)), other]


def bounded_integers(s):
    x = s.pick(Kind.INTEGER)
    if s.sizes and s.rng.random() < 0.2:
        return x + ops.scalar(N, x.dtype)
    low, high = sorted(s.rng.randint(0, 5) for _ in range(2))
    return x & high if s.rng.random() < 0.5 else ops.minimum(ops.maximum(x, low), high)


def reshape(s):
    x = s.pick()
    shape, at = list(x.shape), s.rng.randint(0, x.rank)
    if x.rank < 4 and s.rng.random() < 0.4:
        shape.insert(at, 1)
    elif s.rng.random() < 0.6:
        shape[at : at + 2] = [product(shape[at : at + 2])] if shape[at:] else []
    else:
        s.rng.shuffle(shape)
    return prims.reshape(x, shape=tuple(shape))


def transpose(s):
    x = s.pick()
    if s.rng.random() < 0.25:
        return prims.reverse(x, axes=s.axes(x))
    return prims.transpose(x, order=tuple(s.rng.sample(range(x.rank), x.rank)))


def broadcast(s):
    x = s.pick()
    rank = x.rank + (s.rng.randint(0, 2) if x.rank < 3 else 0)
    axes, sizes = tuple(sorted(s.rng.sample(range(rank), x.rank))), iter(x.shape)
    shape = tuple(next(sizes) if axis in axes else s.dim() for axis in range(rank))
    return prims.broadcast(x, shape=shape, axes=axes)


def slice_(s):
    x, ranges = s.pick(least_rank=1), []
    for size in x.shape:
        if not isinstance(size, int):
            ranges.append(s.rng.choice([(0, size, 1), (0, (size + 1) // 2, 2), (size // 2, 1, 1)]))
        else:
            start, step = s.rng.randrange(max(size, 1)), s.rng.choice([1, 1, 2])
            most = len(range(start, size, step))
            ranges.append((start, s.rng.randint(min(1, most), most), step))
    start, shape, step = zip(*ranges, strict=True)
    return prims.slice_(x, start=start, shape=shape, step=step)


def pad(s):
    x = s.pick(least_rank=1)
    low, high, between = (tuple(s.rng.choice([0, 0, 0, 1, 2]) for _ in x.shape) for _ in range(3))
    return prims.pad(x, s.of_type(x.type.with_shape(())), low=low, high=high, between=between)


def concatenate(s):
    x = s.pick(least_rank=1)
    axis = s.rng.randrange(x.rank)
    shapes = [(*x.shape[:axis], s.dim(), *x.shape[axis + 1 :]) for _ in range(s.rng.randint(0, 2))]
    parts = [x, *(s.of_type(x.type.with_shape(shape)) for shape in shapes)]
    return prims.concatenate(*s.rng.sample(parts, len(parts)), axis=axis)


def _rows(s):
    rows = s.pick(Kind.INTEGER)
    return rows if rows.dtype is DType.i32 else ops.convert(rows, DType.i64)


def gather(s):
    table, rows = s.pick(least_rank=1), _rows(s)
    return prims.gather(table, rows if table.rank + rows.rank < 6 else ops.flatten(rows))


def scatter(s):
    table, rows = s.pick(least_rank=1), ops.flatten(_rows(s))
    updates = s.of_type(table.type.with_shape(rows.shape + table.shape[1:]))
    if table.dtype is DType.i1 or s.rng.random() < 0.5:
        return prims.scatter(table, rows, updates, accumulate=False)
    return s.rounded(prims.scatter(table, rows, updates, accumulate=True))


def boxes(s):
    """Writes and reads that often touch the same block."""
    x, reads = s.pick(least_rank=1), []

    def box():
        sizes = (s.rng.randint(min(1, d), d) if isinstance(d, int) else d for d in x.shape)
        return tuple(sizes), [s.of_type(INDEX) for _ in x.shape]

    few = [box(), box()]
    few.append((few[0][0], few[1][1]))
    for _ in range(s.rng.randint(1, 4)):
        shape, starts = s.rng.choice(few)
        if s.rng.random() < 0.35:
            reads.append(prims.read_box(x, *starts, shape=shape))
        else:
            updates = [each for each in reads if each.shape == shape]
            update = updates[-1] if updates else s.of_type(x.type.with_shape(shape))
            x = prims.write_box(x, update, *starts)
    return [*reads, x]


def reduction(s):
    x = s.pick(Kind.NUMBER, least_rank=1)
    if s.rng.random() < 0.25:
        return s.rounded(prims.cumsum(x, axis=s.rng.randrange(x.rank)))
    op = s.rng.choice([prims.reduce_sum, prims.reduce_max, prims.reduce_min])
    return s.rounded(op(x, axes=s.axes(x)))


def argmax(s):
    def best(x, i, y, j):
        wins = (x > y) | (ops.equal(x, y) & (i < j))
        return ops.where(wins, x, y), ops.where(wins, i, j)

    x = s.pick(Kind.INTEGER, least_rank=1)
    axis = s.rng.randrange(x.rank)
    identities = ops.scalar(x.dtype.lowest, x.dtype), ops.scalar(DType.i64.highest, DType.i64)
    body = trace(best, *[each.type for each in identities] * 2)
    return prims.reduce.apply(x, ops.iota(x.shape, axis), *identities, axes=(axis,), body=body)


def ordering(s):
    x = s.pick(Kind.NUMBER, least_rank=1)
    axis = s.rng.randrange(x.rank)
    if s.rng.random() < 0.5 or not x.type.is_static:
        return prims.sort.apply(
            x, ops.iota(x.shape, axis), axis=axis, descending=s.rng.random() < 0.5
        )
    lowest = ops.scalar(x.dtype.lowest, x.dtype)
    return prims.scan(x, lowest, axis=axis, body=trace(prims.max_, lowest.type, lowest.type))


def matmul(s):
    x = s.pick(Kind.NUMBER, least_rank=2)
    x = ops.swap_axes(x) if s.rng.random() < 0.4 else x
    y = s.of_type(x.type.with_shape((*x.shape[:-2], s.dim(), x.shape[-1])))
    if s.rng.random() < 0.3:
        return s.rounded(prims.matmul(x, y, transpose_y=True))
    return s.rounded(prims.matmul(x, ops.swap_axes(y)))


def attention(s):
    batch, queries, keys, width = (s.dim() for _ in range(4))
    shapes = [(queries, width), (keys, width), (keys, s.dim()), (queries, keys)]
    types = [TensorType(DType.f32, (batch, *each)) for each in shapes[: s.rng.randint(3, 4)]]
    operands = [ops.where(prims.abs_(x) < 4, x, 0) for x in map(s.of_type, types)]
    s.inexact += prims.attention.apply(*operands, scale=0.5, causal=s.rng.random() < 0.5)


def windows(s):
    rng, rank, groups = s.rng, s.rng.randint(1, 2), s.rng.randint(1, 2)

    def each_axis(low, high):
        return tuple(rng.randint(low, high) for _ in range(rank))

    shape = (s.dim(), groups * rng.randint(1, 2), *each_axis(3, 5))
    x, window = s.of_type(TensorType(rng.choice([DType.f32, DType.i32]), shape)), each_axis(1, 2)
    steps = {"stride": each_axis(1, 2), "dilation": each_axis(1, 2)}
    if rng.random() < 0.15:
        return prims.patches(ops.move_axis(x, 1, -1), window=window, **steps)
    if rng.random() < 0.3:
        margin = tuple(size // 2 for size in window)
        peak, place = prims.max_pool.apply(x, window=window, low=margin, high=margin, **steps)
        return [each for each in (s.rounded(peak), place) if each is not None]
    steps |= {"low": each_axis(0, 1), "high": each_axis(0, 1), "groups": groups}
    filters = s.of_type(x.type.with_shape((groups * 2, shape[1] // groups, *window)))
    y = prims.convolution(x, filters, **steps)
    if rng.random() < 0.3:
        y = prims.filter_gradient(x, s.of_type(y.type), window=window, **steps)
    return s.rounded(y)


def control(s):
    if s.depth > 1:
        return None
    operands = [s.pick() for _ in range(s.rng.randint(1, 3))]
    types = [each.type for each in operands]
    match s.rng.choice(["call", "if", "while"]):
        case "call":
            return prims.call.apply(*operands, body=s.region(types, types[::-1]))
        case "if":
            branches = {name: s.region(types, types[::-1]) for name in ("then", "otherwise")}
            return prims.if_.apply(s.of_type(FLAG), *operands, **branches)
    step, trips = s.region(types, types), s.rng.randint(0, 3)
    condition = trace(lambda count, *_: count < trips, INDEX, *types)
    body = trace(lambda count, *xs: [count + 1, *prims.call.apply(*xs, body=step)], INDEX, *types)
    return prims.while_.apply(ops.scalar(0, DType.i64), *operands, condition=condition, body=body)


def check(s):
    if s.depth == 0:
        x = s.pick(Kind.INTEGER)
        outside = ops.any_((x < 0) | (x > s.rng.randint(3, 8)), range(x.rank))
        prims.check.apply(~outside, error="IndexError", message=f"check {s.rng.randrange(1000)}")


ELEMENTWISE = [unary, arithmetic, multiply, transcendental, bitwise, compare, select, convert]
ELEMENTWISE += [complex_parts]
LAYOUT = [reshape, transpose, broadcast, slice_, pad, concatenate]
INDEXING = [bounded_integers, gather, scatter, boxes, check]
COMPOUND = [reduction, argmax, ordering, matmul, attention, windows, control]
MOVES = [*ELEMENTWISE, *LAYOUT, *INDEXING, *COMPOUND]
