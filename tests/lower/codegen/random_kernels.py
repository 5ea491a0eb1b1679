"""Random graphs whose sizes fill vectors, tiles and tasks, and leave some over.

Products and sums work on small whole numbers, so they round nothing and can feed further nodes.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import resolve
from pyxc.ir.dtypes import DType, Kind
from pyxc.ir.types import TensorType
from tests.ir import random_graphs as graphs


class Wide(graphs.Strand):
    most_elements = 40_000
    largest_symbol = 40

    def dtype(self, kind=Kind.ANY):
        common = [DType.f32] * 8 + [DType.i1, DType.i32, DType.i64, DType.f64]
        return self.rng.choice([each for each in common if each.kind in kind])

    def dim(self):
        if self.sizes and self.rng.random() < 0.3:
            return graphs.N
        return self.rng.choice([1, 2, 3, 5, 7, 8, 13, 16, 24, 32, 33, 48])

    def fits(self, *shape):
        return resolve(TensorType(DType.f32, shape).size, self.sizes) <= self.most_elements

    def fresh(self, type_):
        return super().fresh(type_) if self.fits(*type_.shape) else ops.full(type_, 1)


def whole(x):
    small = ops.convert(x, DType.f32)
    return ops.where(prims.abs_(small) < 5, prims.floor(small), 1)


def product(s):
    x = s.pick(Kind.NUMBER, least_rank=2)
    shape = (*x.shape[:-2], x.shape[-1], s.dim() * s.rng.choice([1, 1, 3]))
    is_swapped = s.rng.random() < 0.5
    stored = (*shape[:-2], *shape[:-3:-1]) if is_swapped else shape
    y = s.of_type(TensorType(DType.f32, stored))
    x = whole(x) if x.dtype is not DType.f32 or s.rng.random() < 0.3 else x
    # Adding zero takes the sign from a zero, which depends on the order of a sum.
    return prims.matmul(x, ops.swap_axes(y) if is_swapped else y) + 0


def normalization(s):
    x = s.pick(Kind.NUMBER, least_rank=1)
    axes = [x.rank - 1] if s.rng.random() < 0.6 else s.axes(x)
    op = s.rng.choice([prims.reduce_sum, prims.reduce_max, prims.reduce_min])
    total = ops.reduce(op, x, axes, keep=True) + 0
    return [total, x - total]


def window(s):
    channels, depthwise = s.rng.choice([1, 3, 16, 24]), s.rng.random() < 0.4
    x = s.of_type(TensorType(DType.f32, (s.rng.randint(1, 2), channels, 9, s.rng.randint(5, 12))))
    size, pad = s.rng.choice([1, 3]), s.rng.randint(0, 1)
    shape = (channels, 1) if depthwise else (s.rng.choice([8, 20, 32]), channels)
    steps = {"stride": (s.rng.randint(1, 2),) * 2, "dilation": (1, 1), "low": (pad, pad)}
    steps |= {"high": (pad, pad), "groups": channels if depthwise else 1}
    y = prims.convolution(x, s.of_type(x.type.with_shape((*shape, size, size))), **steps) + 0
    return [prims.filter_gradient(x, whole(y), window=(size, size), **steps) + 0, y]


def bias(s):
    x = s.pick(Kind.NUMBER, least_rank=1)
    axis = s.rng.randrange(x.rank)
    return x + ops.broadcast(s.of_type(x.type.with_shape([x.shape[axis]])), x.shape, [axis])


MOVES = [product, product, normalization, normalization, window, bias, bias, graphs.gather]
MOVES += [graphs.arithmetic, graphs.select, graphs.compare, *graphs.LAYOUT]


def random_case(seed, strands=1, symbolic=None):
    """Its floats are all small and finite."""
    case = graphs.random_case(seed, 7, strands, symbolic, MOVES, Wide)
    for array in case.inputs:
        if array.dtype.kind in "fi":
            array[~(abs(array.astype(float)) < 7)] = 1
    return case
