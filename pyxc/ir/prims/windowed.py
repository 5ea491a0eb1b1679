"""Primitives that slide a window over images: convolution and pooling.

Images are `[batch, channels, *space]` and filters `[outputs, channels / groups, *window]`.
`stride`, `dilation` and the paddings `low` and `high` have one entry per spatial axis.
"""

import math
from typing import Any

import numpy as np

from pyxc.ir.dims import product, surely_less
from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.primitive import (
    primitive,
    require,
    require_kind,
    require_one_dtype,
    require_one_per_axis,
)
from pyxc.ir.types import Shape, TensorType

Sizes = tuple[int, ...]


def _positions(
    space: Shape, window: Shape, stride: Sizes, dilation: Sizes, low: Sizes, high: Sizes
) -> Shape:
    """How many places the window takes along each spatial axis."""
    require_one_per_axis(
        len(space), window=window, stride=stride, dilation=dilation, low=low, high=high
    )
    require(min(*stride, *dilation, 1) > 0, "stride and dilation must be positive")
    require(not any(surely_less(size, 0) for size in window), "the window must not be negative")
    require(min(*low, *high, 0) >= 0, "padding must not be negative")
    counts = []
    for axis, size in enumerate(space):
        slack = low[axis] + size + high[axis] - (window[axis] - 1) * dilation[axis] - 1
        require(not surely_less(slack, 0), f"the window {list(window)} must fit in the image")
        counts.append(slack // stride[axis] + 1)
    return tuple(counts)


def _slide(x: Array, first: int, window: Sizes, stride: Sizes, dilation: Sizes) -> Array:
    """A view in which the axes from `first` on count positions, and new last axes the window."""
    reach = [(size - 1) * gap + 1 for size, gap in zip(window, dilation, strict=True)]
    axes: Any = tuple(range(first, first + len(window)))
    view = np.lib.stride_tricks.sliding_window_view(x, reach, axes)
    whole = [slice(None)]
    steps = [[slice(None, None, by) for by in each] for each in (stride, dilation)]
    return view[(*whole * first, *steps[0], *whole * (x.ndim - first - len(window)), *steps[1])]


def _image_windows(
    x: Array, fill: Any, window: Sizes, stride: Sizes, dilation: Sizes, low: Sizes, high: Sizes
) -> Array:
    """`[batch, channels, positions, window]`, with both of the last flattened."""
    padded = np.pad(x, [(0, 0), (0, 0), *zip(low, high, strict=True)], constant_values=fill)
    view = _slide(padded, 2, window, stride, dilation)
    return view.reshape(*view.shape[: x.ndim], math.prod(window))


@primitive(
    lambda x, window, **steps: np.moveaxis(_slide(x, 1, window, **steps), x.ndim - 1, -1),
    is_layout=True,
)
def patches(x: TensorType, *, window: Sizes, stride: Sizes, dilation: Sizes) -> TensorType:
    """Every window of `[batch, *space, channels]`, as `[batch, *positions, *window, channels]`."""
    require(x.rank >= 3, "the operand must be [batch, *space, channels]")
    none = (0,) * (x.rank - 2)
    positions = _positions(x.shape[1:-1], window, stride, dilation, none, none)
    return x.with_shape((x.shape[0], *positions, *window, x.shape[-1]))


def _by_group(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _contract(formula: str, x: Array, y: Array) -> Any:
    # Sums start from +0, but numpy leaves that out of a sum of one term, which may be -0.
    return np.einsum(formula, x, y, optimize=True) + 0


def _convolution(x: Array, filters: Array, groups: int, **sliding: Sizes) -> Array:
    windows = _by_group(_image_windows(x, 0, filters.shape[2:], **sliding), 1, groups)
    flat = _by_group(filters.reshape(*filters.shape[:2], windows.shape[-1]), 0, groups)
    result = _contract("ngc...k,gock->ngo...", windows, flat)
    return np.reshape(result, (len(x), len(filters), *result.shape[3:]))


@primitive(_convolution)
def convolution(
    x: TensorType,
    filters: TensorType,
    *,
    stride: Sizes,
    dilation: Sizes,
    low: Sizes,
    high: Sizes,
    groups: int,
) -> TensorType:
    """The cross-correlation of a zero-padded image with each filter."""
    require_one_dtype(x, filters)
    require_kind(x, Kind.ARITHMETIC)
    require(x.rank == filters.rank >= 3, "operands must have one rank, at least 3")
    outputs = filters.shape[0]
    divides = groups > 0 and outputs // groups * groups == outputs
    require(divides and x.shape[1] == filters.shape[1] * groups, f"channels need {groups} groups")
    positions = _positions(x.shape[2:], filters.shape[2:], stride, dilation, low, high)
    return x.with_shape((x.shape[0], outputs, *positions))


def _depthwise_convolution(
    x: Array, taps: Array, positions: Sizes, stride: Sizes, dilation: Sizes, low: Sizes
) -> Array:
    window = taps.shape[:2]
    reach = (np.array(positions) - 1) * stride + (np.array(window) - 1) * dilation + 1
    padded = np.pad(x, [(0, 0), *zip(low, reach, strict=True), (0, 0)])[:, : reach[0], : reach[1]]
    result: Array = _contract("nyxcij,ijc->nyxc", _slide(padded, 1, window, stride, dilation), taps)
    return result.reshape(-1)


@primitive(_depthwise_convolution)
def depthwise_convolution(
    x: TensorType, taps: TensorType, *, positions: Shape, stride: Sizes, dilation: Sizes, low: Sizes
) -> TensorType:
    """Filters each channel of `[b, h, w, c]` by its taps `[kh, kw, c]`, and flattens the result.

    The window takes `positions` places along each axis, from `low` before the image's edge.
    """
    require(x.dtype is taps.dtype is DType.f32, "operands must be f32")
    require((x.rank, taps.rank) == (4, 3), "operands must be [b, h, w, c] and [kh, kw, c]")
    require(taps.is_static and x.shape[3] == taps.shape[2], "the operands must agree on a fixed c")
    require_one_per_axis(2, positions=positions, stride=stride, dilation=dilation, low=low)
    require(min(*stride, *dilation) > 0, "stride and dilation must be positive")
    require(min(low) >= 0, "padding must not be negative")
    return x.with_shape([product((x.shape[0], *positions, x.shape[3]))])


def _filter_gradient(x: Array, grad: Array, window: Sizes, groups: int, **sliding: Sizes) -> Array:
    windows = _by_group(_image_windows(x, 0, window, **sliding), 1, groups)
    space = "xyzuvw"[: len(window)]
    formula = f"ngc{space}k,ngo{space}->gock"
    result = _contract(formula, windows, _by_group(grad, 1, groups))
    return np.reshape(result, (grad.shape[1], x.shape[1] // groups, *window))


@primitive(_filter_gradient)
def filter_gradient(
    x: TensorType,
    grad: TensorType,
    *,
    window: Sizes,
    stride: Sizes,
    dilation: Sizes,
    low: Sizes,
    high: Sizes,
    groups: int,
) -> TensorType:
    """The gradient of a convolution's filters, given its image and its result's gradient."""
    require(x.rank == grad.rank >= 3 and groups > 0, "operands must be images of one rank")
    filters = x.with_shape((grad.shape[1], x.shape[1] // groups, *window))
    forward = {"stride": stride, "dilation": dilation, "low": low, "high": high, "groups": groups}
    (expected,) = convolution.infer([x, filters], forward)
    require(grad == expected, f"the gradient must be {expected}")
    return filters


def _max_pool(x: Array, **sliding: Sizes) -> tuple[Array, Array]:
    count = math.prod(x.shape[2:])
    values = _image_windows(x, DType.of(x).lowest, **sliding)
    places = _image_windows(np.arange(count).reshape(1, 1, *x.shape[2:]), count, **sliding)
    peak = values.max(-1, keepdims=True)
    first_peak = np.where(values == peak, places, count).min(-1)
    last_nan = np.where(values != values, places, -1).max(-1)
    return peak[..., 0], np.where(last_nan >= 0, last_nan, first_peak)


@primitive(_max_pool)
def max_pool(
    x: TensorType, *, window: Sizes, stride: Sizes, dilation: Sizes, low: Sizes, high: Sizes
) -> list[TensorType]:
    """Each window's maximum, and its place in the flattened space: the first, or the last NaN."""
    require_kind(x, Kind.NUMBER)
    require(x.rank >= 3, "the operand must be [batch, channels, *space]")
    shape = (*x.shape[:2], *_positions(x.shape[2:], window, stride, dilation, low, high))
    return [x.with_shape(shape), TensorType(DType.i64, shape)]
