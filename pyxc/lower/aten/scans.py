"""Running sums, products and extremes."""

import functools
import math
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import at_least_1d
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.reductions import as_number, finish
from pyxc.lower.aten.registry import Out, aten, lowering


def _scan(x: Value, dim: int, combine: Callable[..., Value], identity: Number) -> Value:
    start = ops.scalar(identity, x.dtype)
    return prims.scan(x, start, axis=dim % x.rank, body=trace(combine, start.type, start.type))


def running_max(x: Value, dim: int) -> Value:
    return _scan(x, dim, prims.max_, x.dtype.lowest)


def _terms(out: Out, x: Value) -> Value:
    """As on the CPU, a running total of float32 is a float64, so that a long one does not drift."""
    x = at_least_1d(cast(x, out.dtype))
    return cast(x, DType.f64) if x.dtype is DType.f32 else as_number(x)


@lowering(aten.cumsum.default)
def cumsum(out: Out, x: Value, dim: int, dtype: DType | None) -> Value:
    x = _terms(out, x)
    # PyTorch's sums start from +0, so none is -0.
    return finish(out, prims.cumsum(x + 0, axis=dim % x.rank))


@lowering(aten.cumprod.default)
def cumprod(out: Out, x: Value, dim: int, dtype: DType | None) -> Value:
    return finish(out, _scan(_terms(out, x), dim, prims.mul, 1))


@lowering(aten.logcumsumexp.default, aten._logcumsumexp.default)
def logcumsumexp(out: Out, x: Value, dim: int) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        # Infinities of one sign have no difference.
        gap = ops.where(ops.equal(a, b), 0, -prims.abs_(a - b))
        return ops.maximum(a, b) + prims.log1p(prims.exp(gap))

    return finish(out, _scan(_terms(out, x), dim, log_add_exp, -math.inf))


def _running_extreme(out: Out, x: Value, dim: int, largest: bool) -> list[Value]:
    """Among equal extremes, and among NaNs, the latest wins."""
    x = at_least_1d(as_number(x))
    extremes = running_max(x, dim) if largest else _scan(x, dim, prims.min_, x.dtype.highest)
    is_new = ops.equal(x, extremes) | ops.is_nan(x)
    places = running_max(ops.where(is_new, ops.iota(x.shape, dim), 0), dim)
    return [finish(out, ops.take_along(x, dim, places)), ops.reshape(places, out.shape)]


lowering(aten.cummax.default)(functools.partial(_running_extreme, largest=True))
lowering(aten.cummin.default)(functools.partial(_running_extreme, largest=False))
