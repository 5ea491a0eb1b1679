"""Sums, extremes, moments, norms and running sums."""

import math
from collections.abc import Callable, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import at_least_1d, axes_of
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering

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


@lowering(aten.mean.dim)
def mean(out: Out, x: Value, dim: Dims, keepdim: bool, dtype: DType | None) -> Value:
    return finish(out, ops.mean(cast(x, out.math), axes_of(x, dim)))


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


@lowering(aten.cumsum.default)
def cumsum(out: Out, x: Value, dim: int, dtype: DType | None) -> Value:
    x = at_least_1d(_summands(out, x))
    return finish(out, prims.cumsum(x, axis=dim % x.rank))


@lowering(aten.amax.default, aten.max.default)
def amax(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ops.reduce(prims.reduce_max, as_number(x), axes_of(x, dim)))


@lowering(aten.amin.default, aten.min.default)
def amin(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ops.reduce(prims.reduce_min, as_number(x), axes_of(x, dim)))


@lowering(aten.any.default, aten.any.dim, aten.any.dims)
def any_(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ops.any_(cast(x, DType.i1), () if dim == () else axes_of(x, dim)))


@lowering(aten.all.default, aten.all.dim, aten.all.dims)
def all_(out: Out, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return finish(out, ~ops.any_(~cast(x, DType.i1), () if dim == () else axes_of(x, dim)))


def _extreme_and_place(x: Value, dim: int | None, largest: bool) -> Sequence[Value]:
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
        extreme, place = _extreme_and_place(x, dim, largest)
        return [finish(out, extreme), ops.reshape(place, out.shape)]

    return lower


def _index_of_extreme(largest: bool) -> Callable[..., Value]:
    def lower(out: Out, x: Value, dim: int | None, keepdim: bool) -> Value:
        return finish(out, _extreme_and_place(x, dim, largest)[1])

    return lower


lowering(aten.max.dim)(_extreme_with_index(largest=True))
lowering(aten.min.dim)(_extreme_with_index(largest=False))
lowering(aten.argmax.default)(_index_of_extreme(largest=True))
lowering(aten.argmin.default)(_index_of_extreme(largest=False))


def _variance(x: Value, dim: Dims, correction: float | None) -> Value:
    x, axes = widen(x), axes_of(x, dim)
    centered = x - ops.mean(x, axes, keep=True)
    count = cast(product(x.shape[axis] for axis in axes), x.dtype)
    freedom = ops.maximum(count - (1 if correction is None else correction), 0)
    return ops.sum_(centered * centered, axes) / freedom


@lowering(aten.var.correction)
def var(out: Out, x: Value, dim: Dims, correction: float | None, keepdim: bool) -> Value:
    return finish(out, _variance(x, dim, correction))


@lowering(aten.std.correction)
def std(out: Out, x: Value, dim: Dims, correction: float | None, keepdim: bool) -> Value:
    return finish(out, prims.sqrt(_variance(x, dim, correction)))


@lowering(aten.linalg_vector_norm.default)
def vector_norm(
    out: Out, x: Value, order: float, dim: Dims, keepdim: bool, dtype: DType | None
) -> Value:
    size, axes = prims.abs_(cast(x, out.math)), axes_of(x, dim)
    if order == 0:
        norm = ops.sum_(cast(ops.not_equal(size, 0), out.math), axes)
    elif order == 1 or all(x.shape[axis] == 1 for axis in axes):
        norm = ops.sum_(size, axes)
    elif order == 2:
        norm = prims.sqrt(ops.sum_(size * size, axes))
    elif math.isinf(order):
        norm = ops.reduce(prims.reduce_max if order > 0 else prims.reduce_min, size, axes)
    else:
        total = ops.sum_(ops.elementwise("pow", size, order), axes)
        norm = ops.elementwise("pow", total, 1 / order)
    return finish(out, norm)
