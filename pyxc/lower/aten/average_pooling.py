"""Average pooling, with fixed or adaptive windows, and its gradients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyxc.ir import ops
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import Shape
from pyxc.lower.aten.axes import per_axis
from pyxc.lower.aten.pooling import adaptive_ranges
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.schemas import Overload
from pyxc.lower.aten.taps import ComputedTaps, LinearMap, Tiles, apply_all, transpose_all

Sizes = Sequence[int]


class _Windows(NamedTuple):
    """For each pooled axis: the elements of each window, and its factor of the divisor."""

    maps: list[LinearMap]
    divisors: list[Value]

    def add_tiles(self, size: Dim, count: Dim, width: Dim) -> None:
        self.maps.append(Tiles(size, count, width))
        self.divisors.append(_one_divisor(width))

    def average(self, x: Value) -> Value:
        return cast(self._divided(apply_all(widen(x), self.maps)), x.dtype)

    def share_out(self, grad: Value) -> Value:
        return cast(transpose_all(self._divided(widen(grad)), self.maps), grad.dtype)

    def _divided(self, x: Value) -> Value:
        divisor = ops.scalar(1, x.dtype)
        for factors in self.divisors:
            divisor = ops.unsqueeze(divisor, -1) * cast(factors, x.dtype)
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
    for size, count, width, step, margin in zip(space, positions, *settings, strict=True):
        if width == step and not margin and (not ceil or count * width == size):
            windows.add_tiles(size, count, width)
            continue
        starts, whole = ops.iota([count], 0) * step - margin, cast(size, DType.i64)
        # What overhangs the padding never counts.
        stops = ops.minimum(starts + width, whole + margin)
        first, last = ops.maximum(starts, 0), ops.minimum(stops, whole)
        windows.maps.append(ComputedTaps.of_ranges(size, first, last, width))
        windows.divisors.append(ops.maximum(stops - starts if counts_padding else last - first, 1))
    return windows if divisor is None else _Windows(windows.maps, [_one_divisor(divisor)])


def _adaptive(space: Shape, positions: Shape, *output_size: Sizes) -> _Windows:
    windows = _Windows([], [])
    for size, count in zip(space, positions, strict=True):
        if divides(count, size):
            windows.add_tiles(size, count, size // count)
            continue
        starts, stops, longest = adaptive_ranges(size, count)
        windows.maps.append(ComputedTaps.of_ranges(size, starts, stops, longest))
        windows.divisors.append(stops - starts)
    return windows


def _one_divisor(number: Dim) -> Value:
    return ops.reshape(cast(number, DType.i64), [1])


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
