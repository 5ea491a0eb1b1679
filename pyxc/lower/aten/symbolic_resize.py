"""The taps of `resize`, computed in the graph for an axis whose size is symbolic."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.taps import ComputedTaps, LinearMap, Repeats


class Axis(NamedTuple):
    """An axis of `size` elements that becomes one of `length`. `real` is the dtype of positions."""

    size: Dim
    length: Dim
    align_corners: bool
    scale: float | None
    real: DType

    def is_scaled_by(self, factor: int) -> Value:
        return ops.equal(cast(self.size * factor, DType.i64), cast(self.length, DType.i64))

    @property
    def ratio(self) -> Value:
        if self.align_corners:
            gaps = cast(self.length - 1, self.real)
            return ops.where(gaps > 0, cast(self.size - 1, self.real) / gaps, 0)
        if self.scale and self.scale > 0:
            return cast(1 / self.scale, self.real)
        return cast(self.size, self.real) / cast(self.length, self.real)

    def scaled(self, ratio: Value, before: float = 0, after: float = 0) -> Value:
        """Each element's `(index + before) * ratio + after`, rounded once, as a column."""
        steps = ops.iota([self.length, 1], 0, DType.f64)
        return cast((steps + before) * cast(ratio, DType.f64) + after, self.real)

    @property
    def positions(self) -> Value:
        return self.scaled(self.ratio) if self.align_corners else self.scaled(self.ratio, 0.5, -0.5)

    def split(self, positions: Value) -> tuple[Value, Value]:
        before = ops.minimum(prims.floor(positions), cast(self.size - 1, self.real))
        return cast(before, DType.i64), ops.minimum(ops.maximum(positions - before, 0), 1)

    def clamped(self, places: Value) -> Value:
        return ops.minimum(ops.maximum(places, 0), cast(self.size - 1, DType.i64))


def _nearest_by(axis: Axis, positions: Callable[[Axis], Value]) -> LinearMap:
    factor = axis.length // axis.size
    if (
        factor in (1, 2, 4, 8)
        and factor * axis.size == axis.length
        and axis.scale in (None, factor)
    ):
        return Repeats(axis.size, factor)
    axis = axis._replace(real=DType.f32)
    return ComputedTaps(axis.size, axis.clamped(axis.split(positions(axis))[0]))


def nearest(axis: Axis) -> LinearMap:
    def positions(axis: Axis) -> Value:
        ignores_scale = axis.is_scaled_by(1) | axis.is_scaled_by(2)
        return axis.scaled(ops.where(ignores_scale, axis._replace(scale=None).ratio, axis.ratio))

    return _nearest_by(axis, positions)


def nearest_exact(axis: Axis) -> LinearMap:
    return _nearest_by(axis, lambda axis: axis.scaled(axis.ratio, 0.5))


def linear(axis: Axis) -> LinearMap:
    is_kept, own = axis.is_scaled_by(1), ops.iota([axis.length, 1], 0, axis.real)
    before, share = axis.split(ops.where(is_kept, own, ops.maximum(axis.positions, 0)))
    after = ops.where(is_kept, cast(axis.size, DType.i64), axis.clamped(before + 1))
    weights = ops.concatenate([1 - share, share], 1)
    return ComputedTaps(axis.size, ops.concatenate([before, after], 1), weights, has_gaps=True)


def cubic(axis: Axis, weights_at: Callable[[Value], list[Value]]) -> LinearMap:
    before, share = axis.split(axis.positions)
    places = axis.clamped(before + ops.iota([4], 0) - 1)
    return ComputedTaps(axis.size, places, ops.concatenate(weights_at(share), 1))


def antialiased(radius: int, kernel: Callable[[Value], Value], axis: Axis) -> LinearMap:
    stretch = ops.maximum(axis.ratio, 1)
    centers, reach = axis.scaled(axis.ratio, 0.5), radius * stretch
    starts, stops = (
        cast(cast(centers + offset, DType.f64) + 0.5, DType.i64) for offset in (-reach, reach)
    )
    end, steps = cast(axis.size, DType.i64), ops.iota([2 * radius * _most_stretch(axis) + 2], 0)
    places = ops.maximum(starts, 0) + steps
    is_inside = places < ops.minimum(stops, end)
    distances = prims.abs_(cast(places, axis.real) - centers + 0.5) / stretch
    weights = ops.where(is_inside & (distances < radius), kernel(distances), 0)
    totals = ops.sum_(weights, [1], keep=True)
    weights /= ops.where(ops.equal(totals, 0), 1, totals)
    # The CPU leaves an axis alone if it keeps its size.
    is_kept, is_own = axis.is_scaled_by(1), ops.equal(steps, 0)
    own = ops.where(is_own, ops.iota(places.shape, 0), end)
    places = ops.where(is_kept, own, ops.where(is_inside, places, end))
    weights = ops.where(is_kept, cast(is_own, axis.real), weights)
    return ComputedTaps(axis.size, places, weights, has_gaps=True)


def _most_stretch(axis: Axis) -> Dim:
    """A bound on the ratio, and at least 1."""
    if axis.align_corners:
        return 2 * axis.size // axis.length + 1
    if axis.scale and axis.scale > 0:
        return math.ceil(1 / axis.scale)
    return axis.size // axis.length + 1
