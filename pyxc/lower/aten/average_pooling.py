"""Average pooling, with fixed or adaptive windows, and its gradients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import Array
from pyxc.ir.graph import Value
from pyxc.ir.types import Shape, static
from pyxc.lower.aten.axes import per_axis
from pyxc.lower.aten.pooling import adaptive_ranges
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.schemas import Overload
from pyxc.lower.aten.taps import Taps, apply_all, transpose_all

Sizes = Sequence[int]


class _Windows(NamedTuple):
    """For each pooled axis: the elements of each window, and its factor of the divisor."""

    maps: list[Taps]
    divisors: list[Array]

    def average(self, x: Value) -> Value:
        return cast(self._divided(apply_all(widen(x), self.maps)), x.dtype)

    def share_out(self, grad: Value) -> Value:
        return cast(transpose_all(self._divided(widen(grad)), self.maps), grad.dtype)

    def _divided(self, x: Value) -> Value:
        divisor = ops.scalar(1, x.dtype)
        for factors in self.divisors:
            distinct = factors if np.ptp(factors) else factors[:1]
            divisor = ops.unsqueeze(divisor, -1) * prims.constant(value=x.dtype.cast(distinct))
        return x / divisor


def _fixed(
    space: Shape,
    positions: Shape,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None,
) -> _Windows:
    settings = (per_axis(each, len(space)) for each in (window, stride or window, padding))
    windows = _Windows([], [])
    for dim, count, width, step, margin in zip(space, positions, *settings, strict=True):
        size = static(dim)
        starts = np.arange(static(count)) * step - margin
        # What overhangs the padding never counts.
        stops = np.minimum(starts + width, size + margin)
        first, last = np.maximum(starts, 0), np.minimum(stops, size)
        windows.maps.append(Taps.of_ranges(size, first, last))
        windows.divisors.append(np.maximum(stops - starts if counts_padding else last - first, 1))
    return windows if divisor is None else _Windows(windows.maps, [np.array([divisor])])


def _adaptive(space: Shape, positions: Shape, *output_size: Sizes) -> _Windows:
    windows = _Windows([], [])
    for size, count in zip(map(static, space), map(static, positions), strict=True):
        starts, stops = adaptive_ranges(size, count)
        windows.maps.append(Taps.of_ranges(size, starts, stops))
        windows.divisors.append(stops - starts)
    return windows


def _register(
    count: int, windows: Callable[..., _Windows], forward: Overload, backward: Overload
) -> None:
    @lowering(forward)
    def pool(out: Out, x: Value, *settings: Any) -> Value:
        if out.type.is_empty:
            return ops.full(out.type, 0)
        return windows(x.shape[-count:], out.shape[-count:], *settings).average(x)

    @lowering(backward)
    def pool_backward(out: Out, grad: Value, x: Value, *settings: Any) -> Value:
        if grad.type.is_empty:
            return ops.full(out.type, 0)
        return windows(x.shape[-count:], grad.shape[-count:], *settings).share_out(grad)


_register(2, _fixed, aten.avg_pool2d.default, aten.avg_pool2d_backward.default)
_register(3, _fixed, aten.avg_pool3d.default, aten.avg_pool3d_backward.default)
_register(
    2, _adaptive, aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool2d_backward.default
)
_register(
    3, _adaptive, aten._adaptive_avg_pool3d.default, aten._adaptive_avg_pool3d_backward.default
)
