"""Max pooling with fixed, adaptive and random windows, its gradients, and unpooling."""

import functools
from collections.abc import Sequence
from typing import Any

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, divides, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten.axes import per_axis
from pyxc.lower.aten.indexing import check_all, in_range
from pyxc.lower.aten.promotion import cast, math_dtype, widen
from pyxc.lower.aten.registry import Out, aten, lowering

Sizes = Sequence[int]


def adaptive_ranges(size: Dim, count: Dim) -> tuple[Value, Value, Dim]:
    """Where each of `count` windows that cover an axis starts and stops, and the most it holds."""
    steps, whole, parts = ops.iota([count], 0), cast(size, DType.i64), cast(count, DType.i64)
    longest = size // count if divides(count, size) else (size - 1) // count + 2
    return steps * whole / parts, ((steps + 1) * whole + parts - 1) / parts, longest


def overhang(reach: int, step: int, padding: int) -> int:
    """The end padding that `ceil_mode` comes to. No window starts beyond the image."""
    return min(padding + step - 1, reach - 1)


def _max_pool(
    count: int,
    out: Out,
    x: Value,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil: bool,
) -> list[Value]:
    window, stride, low, dilation = (
        per_axis(each, count) for each in (window, stride or window, padding, dilation)
    )
    reaches = [(size - 1) * gap + 1 for size, gap in zip(window, dilation, strict=True)]
    high = map(overhang, reaches, stride, low) if ceil else low
    images = widen(x if x.rank == count + 2 else ops.unsqueeze(x, 0))
    peaks, places = prims.max_pool.apply(
        images, window=window, stride=stride, dilation=dilation, low=low, high=tuple(high)
    )
    shape = (*images.shape[:2], *out.shape[-count:])
    both = (ops.restated(each, shape) for each in (cast(peaks, out.dtype), places))
    return [ops.reshape(each, out.shape) for each in both]


def _in_flat_tensor(places: Value, count: int, plane_size: Dim) -> Value:
    """Places within the planes that the last `count` axes make up, as places in all planes."""
    planes = ops.reshape(places, (product(places.shape[:-count]), product(places.shape[-count:])))
    starts = ops.iota(planes.shape, 0) * cast(plane_size, DType.i64)
    return ops.reshape(planes + starts, places.shape)


def _peaks(out: Out, x: Value, windows: Sequence[Value]) -> list[Value]:
    """Each window's maximum and its place: the first, or the last NaN.

    For each pooled axis, `windows` has coordinates that broadcast to `[planes, positions, width]`.
    """
    count, places = len(windows), ops.scalar(0, DType.i64)
    for axis, (along, size) in enumerate(zip(windows, x.shape[-count:], strict=True)):
        shape = [along.shape[0], *[1] * (2 * count)]
        shape[1 + axis], shape[1 + count + axis] = along.shape[1:]
        places = places * cast(size, DType.i64) + ops.reshape(along, shape)
    places = ops.broadcast_to(places, (product(x.shape[:-count]), *places.shape[1:]))
    plane_size = product(x.shape[-count:])
    values = prims.gather(ops.flatten(widen(x)), _in_flat_tensor(places, 2 * count, plane_size))
    axes = range(-count, 0)
    peak = ops.reduce(prims.reduce_max, values, axes, keep=True)
    at_peak = ops.where(ops.equal(values, peak), places, cast(plane_size, DType.i64))
    last_nan = ops.reduce(prims.reduce_max, ops.where(ops.is_nan(values), places, -1), axes)
    place = ops.where(last_nan >= 0, last_nan, ops.reduce(prims.reduce_min, at_peak, axes))
    return [ops.reshape(cast(peak, out.dtype), out.shape), ops.reshape(place, out.shape)]


@lowering(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(out: Out, x: Value, size: Sizes) -> list[Value]:
    if out.type.is_empty:
        return [ops.full(each, 0) for each in out.types]
    windows = []
    for axis in range(-len(size), 0):
        starts, stops, longest = adaptive_ranges(x.shape[axis], out.shape[axis])
        # A short window repeats its last element, which changes no maximum.
        along = ops.unsqueeze(starts, 1) + ops.iota([longest], 0)
        windows.append(ops.unsqueeze(ops.minimum(along, ops.unsqueeze(stops - 1, 1)), 0))
    return _peaks(out, x, windows)


@lowering(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional_max_pool(
    out: Out, x: Value, window: Sizes, size: Sizes, samples: Value
) -> list[Value]:
    if x.dtype is not math_dtype(x.dtype):
        raise Unsupported("the CPU rounds the windows' places to half precision")
    count, planes = len(size), product(x.shape[: -len(size)])
    samples = ops.narrow(ops.flatten(samples, 0, 2), 0, 0, planes)
    windows = []
    for axis, width in enumerate(window):
        # In two dimensions, the first sample is for the width.
        sample = ops.narrow(samples, 1, 1 - axis if count == 2 else axis, 1)
        room = x.shape[axis - count] - width
        last, gaps = cast(room, DType.i64), cast(size[axis] - 1, DType.i64)
        rate = cast(last, x.dtype) / cast(ops.maximum(gaps, 1), x.dtype)
        steps = ops.iota([1, size[axis]], 1)
        starts = cast((cast(steps, x.dtype) + sample) * rate, DType.i64)
        starts = ops.where(steps < gaps, starts - cast(sample * rate, DType.i64), last)
        message = "fractional_max_pool: a random sample puts a window outside the input"
        check_all(in_range(starts, room + 1), "RuntimeError", message)
        windows.append(ops.unsqueeze(starts, -1) + ops.iota([width], 0))
    return _peaks(out, x, windows)


def _placed(out: Out, x: Value, places: Value, count: int, accumulate: bool) -> Value:
    rows = ops.flatten(_in_flat_tensor(places, count, product(out.shape[-count:])))
    zeros = ops.full(TensorType(out.math, (out.type.size,)), 0)
    total = prims.scatter(zeros, rows, ops.flatten(widen(x)), accumulate=accumulate)
    return ops.reshape(cast(total, out.dtype), out.shape)


def _max_pool_backward(count: int, out: Out, grad: Value, *rest: Any) -> Value:
    return _placed(out, grad, rest[-1], count, accumulate=True)


def _fixed_max_pool_backward(count: int, out: Out, grad: Value, x: Value, *rest: Any) -> Value:
    """Where the windows tile the image, each element looks up the one window that covers it."""
    window, stride, padding, dilation, _, places = rest
    window, stride = per_axis(window, count), per_axis(stride or window, count)
    covered = tuple(size * by for size, by in zip(grad.shape[-count:], window, strict=True))
    is_plain = window == stride and not any(padding) and set(dilation) == {1}
    if not is_plain or covered != out.shape[-count:]:
        return _placed(out, grad, places, count, accumulate=True)
    lead = grad.rank - count
    tiled = [*grad.shape[:lead]]
    tiled += [size for pair in zip(grad.shape[lead:], window, strict=True) for size in pair]

    def spread(each: Value) -> Value:
        axes = [*range(lead), *range(lead, len(tiled), 2)]
        return ops.reshape(ops.broadcast(each, tiled, axes), out.shape)

    own_place = ops.reshape(prims.iota(size=product(covered), dtype=DType.i64), covered)
    return cast(ops.where(ops.equal(spread(places), own_place), spread(widen(grad)), 0), out.dtype)


@lowering(aten.max_unpool2d.default, aten.max_unpool3d.default)
def max_unpool(out: Out, x: Value, places: Value, size: Sizes, *for_checks: Sizes) -> Value:
    if not out.type.is_empty:
        message = f"max_unpool: found an invalid max index for an output of size {list(size)}"
        check_all(in_range(places, product(size)), "RuntimeError", message)
    return _placed(out, x, places, len(size), accumulate=False)


lowering(aten.max_pool2d_with_indices.default)(functools.partial(_max_pool, 2))
lowering(aten.max_pool3d_with_indices.default)(functools.partial(_max_pool, 3))
lowering(aten.max_pool2d_with_indices_backward.default)(
    functools.partial(_fixed_max_pool_backward, 2)
)
lowering(aten.max_pool3d_with_indices_backward.default)(
    functools.partial(_fixed_max_pool_backward, 3)
)
lowering(
    aten.adaptive_max_pool2d_backward.default,
    aten.fractional_max_pool2d_backward.default,
)(functools.partial(_max_pool_backward, 2))
lowering(
    aten.adaptive_max_pool3d_backward.default,
    aten.fractional_max_pool3d_backward.default,
)(functools.partial(_max_pool_backward, 3))
