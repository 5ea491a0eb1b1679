"""Max pooling and its gradient."""

from collections.abc import Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import static
from pyxc.lower.aten.axes import per_axis
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering

Sizes = Sequence[int]


@lowering(aten.max_pool2d_with_indices.default)
def max_pool2d(
    out: Out, x: Value, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool
) -> list[Value]:
    window, stride, low, dilation = (
        per_axis(each, 2) for each in (window, stride or window, padding, dilation)
    )
    high = list(low)
    if ceil:
        # The last window may overhang the padding.
        for axis in (-2, -1):
            end = (out.shape[axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1
            high[axis] = max(low[axis], static(end - x.shape[axis] - low[axis]))
    images = widen(x if x.rank == 4 else ops.unsqueeze(x, 0))
    peaks, places = prims.max_pool.apply(
        images, window=window, stride=stride, dilation=dilation, low=low, high=tuple(high)
    )
    return [ops.reshape(cast(peaks, out.dtype), out.shape), ops.reshape(places, out.shape)]


@lowering(aten.max_pool2d_with_indices_backward.default)
def max_pool2d_backward(
    out: Out,
    grad: Value,
    x: Value,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil: bool,
    places: Value,
) -> Value:
    by_plane = ops.reshape(places, (product(places.shape[:-2]), product(places.shape[-2:])))
    plane_starts = ops.iota(by_plane.shape, 0) * cast(product(x.shape[-2:]), DType.i64)
    zeros = ops.full(x.type.with_dtype(out.math).with_shape([x.size]), 0)
    rows, updates = ops.flatten(by_plane + plane_starts), ops.flatten(widen(grad))
    total = prims.scatter(zeros, rows, updates, accumulate=True)
    return ops.reshape(cast(total, out.dtype), out.shape)
