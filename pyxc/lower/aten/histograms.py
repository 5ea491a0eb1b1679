"""Counting values in bins."""

import math
from collections.abc import Sequence

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType, static
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.searching import upper_bound
from pyxc.lower.aten.sequences import evenly_spaced

Limits = Sequence[float] | None


def _outer_edges(x: Value, limits: Limits, margin: float) -> tuple[Value, Value]:
    """The given limits, or else the data's. A range of no width grows by `margin` each way."""
    if x.dtype not in (DType.f32, DType.f64):
        raise Unsupported("the CPU counts half-precision values in half precision")
    if limits is not None:
        low, high = (cast(each, DType.f64) for each in limits)
    else:
        ends = (ops.reduce(each, x, [0]) for each in (prims.reduce_min, prims.reduce_max))
        low, high = (cast(each, DType.f64) for each in ends)
        is_finite = (low > -math.inf) & (high < math.inf)
        check_all(is_finite, "RuntimeError", "histogram: the range of the values is not finite")
    extra = cast(ops.equal(low, high), DType.f64) * margin
    return cast(low - extra, x.dtype), cast(high + extra, x.dtype)


def _count(bins: Value, weights: Value | None, counts: TensorType) -> Value:
    """Counts the elements in each bin. Those whose bin is -1 are skipped."""
    if weights is None:
        weights = ops.full(bins.type, 1)
    zeros = ops.full(TensorType(weights.dtype, (counts.size,)), 0)
    totals = prims.scatter(zeros, bins, ops.flatten(weights), accumulate=True)
    return ops.reshape(cast(totals, counts.dtype), counts.shape)


@lowering(aten.histc.default)
def histc(out: Out, x: Value, count: int, least: float, most: float) -> Value:
    if x.type.is_empty:
        return ops.full(out.type, 0)
    x = ops.flatten(x)
    low, high = _outer_edges(x, None if least == most else (least, most), margin=1)
    position = ops.where(high > low, (x - low) * count / (high - low), 0)
    bins = cast(ops.where((x >= low) & (x <= high), position, -1), DType.i64)
    return _count(ops.minimum(bins, count - 1), None, out.type)


def _even_edges(x: Value, count: int, limits: Limits) -> Value:
    if limits is None and x.type.is_empty:
        limits = (0.0, 1.0)
    return evenly_spaced(*_outer_edges(x, limits, margin=0.5), count + 1)


def _histogram(
    out: Out, columns: Sequence[Value], edges: Sequence[Value], weights: Value | None, density: bool
) -> Value:
    if out.dtype is not out.math:
        raise Unsupported("the CPU counts half-precision values in half precision")
    bins, is_inside = ops.scalar(0, DType.i64), ops.scalar(True, DType.i1)
    for x, borders in zip(columns, edges, strict=True):
        count = borders.size - 1
        first, last = (ops.narrow(borders, 0, at, 1) for at in (0, count))
        is_inside = is_inside & (x >= first) & (x <= last)
        size = cast(count, DType.i64)
        bins = bins * size + ops.minimum(upper_bound(borders, x), size) - 1
    counts = _count(ops.where(is_inside, bins, -1), weights, out.type)
    if density:
        counts = counts / ops.sum_(counts, range(counts.rank))
        for axis, (borders, count) in enumerate(zip(edges, out.shape, strict=True)):
            widths = ops.narrow(borders, 0, 1, count) - ops.narrow(borders, 0, 0, count)
            counts = counts / ops.broadcast(widths, out.shape, [axis])
    return counts


@lowering(aten.histogram.bins_tensor)
def histogram(
    out: Out, x: Value, edges: Value, weights: Value | None, density: bool
) -> list[Value]:
    return [_histogram(out, [ops.flatten(x)], [edges], weights, density), edges]


@lowering(aten.histogram.bin_ct)
def even_histogram(
    out: Out, x: Value, count: int, limits: Limits, weights: Value | None, density: bool
) -> list[Value]:
    return histogram(out, x, _even_edges(ops.flatten(x), count, limits), weights, density)


def _columns(points: Value) -> list[Value]:
    count = static(points.shape[-1])
    if not count:
        raise Unsupported("the points have no coordinates")
    return [ops.flatten(ops.narrow(points, -1, axis, 1)) for axis in range(count)]


@lowering(aten._histogramdd_bin_edges.default)
def edges_of_each_axis(
    out: Out, points: Value, counts: Sequence[int], limits: Limits, *for_the_counts: object
) -> list[Value]:
    return [
        _even_edges(x, counts[axis], limits and limits[2 * axis : 2 * axis + 2])
        for axis, x in enumerate(_columns(points))
    ]


@lowering(aten._histogramdd_from_bin_tensors.default)
def histogramdd(
    out: Out, points: Value, edges: Sequence[Value], weights: Value | None, density: bool
) -> Value:
    return _histogram(out, _columns(points), edges, weights, density)


@lowering(aten._histogramdd_from_bin_cts.default)
def even_histogramdd(
    out: Out,
    points: Value,
    counts: Sequence[int],
    limits: Limits,
    weights: Value | None,
    density: bool,
) -> Value:
    return histogramdd(
        out, points, edges_of_each_axis(out, points, counts, limits), weights, density
    )
