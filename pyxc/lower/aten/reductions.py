"""Sums, extremes, products, moments and norms."""

import math
from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.shape_env import in_order
from pyxc.lower.aten.axes import at_least_1d, axes_of
from pyxc.lower.aten.promotion import cast, fixed, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.shapes import main_diagonal

Dims = int | Sequence[int] | None


def finish(out: Out, result: Value) -> Value:
    """Gives a reduction its dtype, and puts back the axes that `keepdim` asks for."""
    return ops.reshape(cast(result, out.dtype), out.shape)


def as_number(x: Value) -> Value:
    """The same values, in a dtype that has an order and full-precision arithmetic."""
    return cast(x, DType.i32) if x.dtype is DType.i1 else widen(x)


def _summands(out: Out, x: Value) -> Value:
    return as_number(cast(x, out.dtype))


@lowering(aten.sum.dim_IntList)
def sum_(out: Out, x: Value, dim: Dims, keepdim: bool, dtype: DType | None) -> Value:
    return finish(out, ops.sum_(_summands(out, x), axes_of(x, dim)))


@lowering(aten.sum.default)
def sum_all(out: Out, x: Value, dtype: DType | None) -> Value:
    return sum_(out, x, None, False, dtype)


def _mean(x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    return complexes.each_part(lambda part: ops.mean(part, axes, keep), x)


@lowering(aten.mean.dim)
def mean(out: Out, x: Value, dim: Dims, keepdim: bool, dtype: DType | None) -> Value:
    return finish(out, _mean(cast(x, out.math), axes_of(x, dim)))


@lowering(aten.mean.default)
def mean_all(out: Out, x: Value, dtype: DType | None) -> Value:
    return mean(out, x, None, False, dtype)


@lowering(aten.prod.dim_int)
def prod(out: Out, x: Value, dim: Dims, keepdim: bool, dtype: DType | None) -> Value:
    x = at_least_1d(_summands(out, x))
    one = ops.scalar(1, x.dtype)
    body = trace(prims.mul, one.type, one.type)
    return finish(out, prims.reduce(x, one, axes=axes_of(x, dim), body=body))


@lowering(aten.prod.default)
def prod_all(out: Out, x: Value, dtype: DType | None) -> Value:
    return prod(out, x, None, False, dtype)


@lowering(aten.nansum.default)
def nansum(out: Out, x: Value, dim: Dims, keepdim: bool, dtype: DType | None) -> Value:
    return sum_(out, ops.where(ops.is_nan(x), 0, x), dim, keepdim, dtype)


@lowering(aten.count_nonzero.default, aten.count_nonzero.dim_IntList)
def count_nonzero(out: Out, x: Value, dim: Dims) -> Value:
    return sum_(out, cast(x, DType.i1), dim, False, None)


@lowering(aten.trace.default)
def diagonal_sum(out: Out, x: Value) -> Value:
    return sum_all(out, main_diagonal(x, in_order(*x.shape)[0]), None)


@lowering(aten.logsumexp.default)
def logsumexp(out: Out, x: Value, dim: Dims, keepdim: bool) -> Value:
    x, axes = cast(x, out.math), axes_of(x, dim)
    peak = ops.reduce(prims.reduce_max, x, axes, keep=True)
    peak = ops.where(prims.abs_(peak) < math.inf, peak, 0)
    return finish(out, prims.log(ops.sum_(prims.exp(x - peak), axes, keep=True)) + peak)


@lowering(aten.amax.default, aten.max.default)
def amax(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ops.reduce(prims.reduce_max, as_number(x), axes_of(x, dim)))


@lowering(aten.amin.default, aten.min.default)
def amin(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ops.reduce(prims.reduce_min, as_number(x), axes_of(x, dim)))


@lowering(aten.aminmax.default, aten._aminmax.default, aten._aminmax.dim)
def aminmax(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> list[Value]:
    return [amin(out, x, dim), amax(out, x, dim)]


@lowering(aten.any.default, aten.any.dim, aten.any.dims)
def any_(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ops.any_(cast(x, DType.i1), () if dim == () else axes_of(x, dim)))


@lowering(aten.all.default, aten.all.dim, aten.all.dims)
def all_(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ~ops.any_(~cast(x, DType.i1), () if dim == () else axes_of(x, dim)))


def extreme_and_place(x: Value, dim: int | None, largest: bool) -> Sequence[Value]:
    """The extreme along `dim` and its first place. NaN is more extreme than any number."""
    x = as_number(ops.flatten(x) if dim is None else at_least_1d(x))
    axis = (dim or 0) % x.rank

    def choose(a: Value, a_place: Value, b: Value, b_place: Value) -> list[Value]:
        beats = (a > b if largest else a < b) | (ops.is_nan(a) & ~ops.is_nan(b))
        ties = ops.equal(a, b) | (ops.is_nan(a) & ops.is_nan(b))
        wins = beats | (ties & (a_place < b_place))
        return [ops.where(wins, a, b), ops.where(wins, a_place, b_place)]

    worst = ops.scalar(x.dtype.lowest if largest else x.dtype.highest, x.dtype)
    nowhere = ops.scalar(DType.i64.highest, DType.i64)
    body = trace(choose, *[worst.type, nowhere.type] * 2)
    return prims.reduce.apply(x, ops.iota(x.shape, axis), worst, nowhere, axes=(axis,), body=body)


def _extreme_with_index(largest: bool) -> Callable[..., list[Value]]:
    def lower(out: Out, x: Value, dim: int, keepdim: bool) -> list[Value]:
        extreme, place = extreme_and_place(x, dim, largest)
        return [finish(out, extreme), ops.reshape(place, out.shape)]

    return lower


def _index_of_extreme(largest: bool) -> Callable[..., Value]:
    def lower(out: Out, x: Value, dim: int | None, keepdim: bool) -> Value:
        return finish(out, extreme_and_place(x, dim, largest)[1])

    return lower


lowering(aten.max.dim)(_extreme_with_index(largest=True))
lowering(aten.min.dim)(_extreme_with_index(largest=False))
lowering(aten.argmax.default)(_index_of_extreme(largest=True))
lowering(aten.argmin.default)(_index_of_extreme(largest=False))


def _scaled_moments(x: Value, dim: Dims, correction: float | None) -> tuple[Value, Value, Value]:
    """The variance and the mean of `x` times a power of two, and that factor.

    The CPU computes in `f64`, so its squares of `f32` numbers neither overflow nor vanish.
    """
    x, axes = widen(x), axes_of(x, dim)
    peak = ops.reduce(prims.reduce_max, complexes.magnitude(x), axes, keep=True)
    one = ops.scalar(1, peak.dtype)
    factor = ops.where(peak > 2.0**44, 2.0**-80, ops.where(peak < 2.0**-36, 2.0**80, one))
    x = complexes.scaled(x, factor)
    center = _mean(x, axes, keep=True)
    squares = complexes.squared_magnitude(x - center)
    count = cast(product(x.shape[axis] for axis in axes), squares.dtype)
    freedom = ops.maximum(count - (1 if correction is None else correction), 0)
    return ops.sum_(squares, axes, keep=True) / freedom, center, factor


@lowering(aten.var.correction)
def var(out: Out, x: Value, dim: Dims, correction: float | None, keepdim: bool) -> Value:
    variance, _, factor = _scaled_moments(x, dim, correction)
    return finish(out, variance / factor / factor)


@lowering(aten.std.correction)
def std(out: Out, x: Value, dim: Dims, correction: float | None, keepdim: bool) -> Value:
    variance, _, factor = _scaled_moments(x, dim, correction)
    return finish(out, prims.sqrt(variance) / factor)


def _mean_beside(out: Out, x: Value, dim: Dims) -> Value:
    _, center, factor = _scaled_moments(x, dim, None)
    return finish(Out(out.types[1:]), complexes.divided(center, factor))


@lowering(aten.var_mean.correction)
def var_mean(out: Out, x: Value, dim: Dims, correction: float | None, keepdim: bool) -> list[Value]:
    return [var(out, x, dim, correction, keepdim), _mean_beside(out, x, dim)]


@lowering(aten.std_mean.correction)
def std_mean(out: Out, x: Value, dim: Dims, correction: float | None, keepdim: bool) -> list[Value]:
    return [std(out, x, dim, correction, keepdim), _mean_beside(out, x, dim)]


def _sizes(out: Out, x: Value) -> Value:
    """The absolute values, in the precision of the result."""
    wide = out.math.part
    return complexes.magnitude(complexes.each_part(lambda part: cast(part, wide), x))


def _norm(size: Value, order: float, axes: Sequence[int]) -> Value:
    if fixed(order) == 0:
        return ops.sum_(cast(ops.not_equal(size, 0), size.dtype), axes)
    if order == 1 or all(size.shape[axis] == 1 for axis in axes):
        return ops.sum_(size, axes)
    if order == 2:
        return prims.sqrt(ops.sum_(size * size, axes))
    if order == math.inf:
        return ops.maximum(ops.reduce(prims.reduce_max, size, axes), 0)
    if order == -math.inf:
        return ops.reduce(prims.reduce_min, size, axes)
    return ops.elementwise("pow", ops.sum_(ops.elementwise("pow", size, order), axes), 1 / order)


@lowering(aten.linalg_vector_norm.default, aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
def vector_norm(out: Out, x: Value, order: float | None, dim: Dims, *how: object) -> Value:
    return finish(out, _norm(_sizes(out, x), 2 if order is None else order, axes_of(x, dim)))


@lowering(aten.norm.Scalar, aten.norm.ScalarOpt_dtype)
def norm_of_all(out: Out, x: Value, order: float | None, dtype: DType | None = None) -> Value:
    return vector_norm(out, x, order, None)


@lowering(aten.linalg__powsum.default)
def sum_of_powers(out: Out, x: Value, order: float, dim: Dims, *how: object) -> Value:
    powers = ops.elementwise("pow", _sizes(out, x), order)
    return finish(out, ops.sum_(powers, axes_of(x, dim)))


@lowering(aten.renorm.default)
def renorm(out: Out, x: Value, order: float, dim: int, limit: float) -> Value:
    x, axis = widen(x), dim % x.rank
    norms = _norm(_sizes(out, x), order, ops.other_axes(x.rank, [axis]))
    factors = cast(ops.where(norms > limit, limit / (norms + 1e-7), 1), out.dtype.part)
    return finish(out, complexes.scaled(x, ops.broadcast(widen(factors), x.shape, [axis])))
