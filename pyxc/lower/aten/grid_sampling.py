"""Sampling images at computed positions, its gradients, and the grids of affine maps."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import Shape, TensorType
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.resize import cubic_far, cubic_near

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Neighbors(NamedTuple):
    """Along one axis: the elements near each point, their weights, and the weights' derivatives."""

    places: Value
    weights: Value
    slopes: Value


class _Axis(NamedTuple):
    size: Dim
    padding: int
    align_corners: bool
    # The CPU's kernels for images and for volumes differ at coordinates that are not finite.
    is_of_volume: bool

    def neighbors(self, coordinate: Value, mode: int) -> _Neighbors:
        """`coordinate` runs from -1 to 1 over the axis, and ends in an axis of size 1."""
        scale = cast(self.size - 1 if self.align_corners else self.size, coordinate.dtype) * 0.5
        position = (coordinate + 1) * scale - (0 if self.align_corners else 0.5)
        if mode == _CUBIC:
            steps = prims.iota(size=4, dtype=position.dtype) - 1
            before = prims.floor(position)
            distance = prims.abs_(position - before - steps)
            is_near = (steps >= 0) & (steps <= 1)
            weights = ops.where(is_near, cubic_near(distance), cubic_far(distance))
            near, far = (3.75 * distance - 4.5) * distance, (7.5 - 2.25 * distance) * distance - 6
            slopes = ops.where(is_near, near, far) * scale
            places, _ = self._padded(before + steps)
            return _Neighbors(places, weights, ops.where(steps > 0, -slopes, slopes))
        position, slope = self._padded(position)
        if mode == _NEAREST:
            ones = ops.full(position.type, 1)
            return _Neighbors(prims.round_(position), ones, ones)
        steps, before = prims.iota(size=2, dtype=position.dtype), prims.floor(position)
        share = position - before
        weights = ops.where(steps > 0, share, 1 - share)
        return _Neighbors(before + steps, weights, slope * scale * (2 * steps - 1))

    def _padded(self, position: Value) -> tuple[Value, Value]:
        """The position that stands for one outside the image, and its derivative."""
        slope, last = ops.full(position.type, 1), cast(self.size - 1, position.dtype)
        if self.padding == _ZEROS:
            return position, slope
        if self.padding == _REFLECTION and self.size != 1:
            edge, span = (0, ops.maximum(last, 1)) if self.align_corners else (-0.5, last + 1)
            period = 2 * span
            distance = prims.abs_(position - edge)
            phase = distance - prims.floor(distance / period) * period
            slope = ops.where((position < edge) ^ (phase > period - phase), -slope, slope)
            position = ops.minimum(phase, period - phase) + edge
        clipped = ops.minimum(ops.maximum(position, 0), last)
        clipped = ops.where(ops.is_nan(position), last if self.is_of_volume else 0, clipped)
        is_clipped = (position <= 0) | (position >= last)
        return clipped, ops.where(is_clipped | ops.is_nan(position), 0, slope)


class _Sampling:
    """The pixels that each point of a grid reads. Tensors are `[batch, points, *neighbors]`."""

    def __init__(self, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> None:
        count = x.rank - 2
        points = ops.flatten(widen(grid), 1, grid.rank - 1)
        self.table = ops.flatten(ops.move_axis(widen(x), 1, -1), 0, x.rank - 1)
        self.axes: list[_Neighbors] = []
        rows = ops.iota((x.shape[0], *[1] * (1 + count)), 0)
        self.inside = ops.scalar(True, DType.i1)
        for axis, size in enumerate(x.shape[2:]):
            # A grid lists its coordinates from the last axis to the first.
            coordinate = ops.narrow(points, 2, count - 1 - axis, 1)
            found = _Axis(size, padding, align_corners, count == 3).neighbors(coordinate, mode)
            shape = [*points.shape[:2], *[1] * count]
            shape[2 + axis] = found.places.shape[-1]
            found = _Neighbors(*(ops.reshape(each, shape) for each in found))
            inside = (found.places >= 0) & (found.places < cast(size, points.dtype))
            rows *= cast(size, DType.i64)
            rows += cast(ops.where(inside, found.places, 0), DType.i64)
            self.inside = self.inside & inside
            self.axes.append(found)
        self.rows = ops.where(self.inside, rows, -1)

    def values(self) -> Value:
        """With the channels as one more axis."""
        return ops.where(ops.unsqueeze(self.inside, -1), prims.gather(self.table, self.rows), 0)

    def weights(self, derived_along: int | None = None) -> Value:
        factors = (
            each.slopes if axis == derived_along else each.weights
            for axis, each in enumerate(self.axes)
        )
        weights: Value = functools.reduce(operator.mul, factors)
        return ops.where(self.inside, weights, 0) if len(self.axes) == 3 else weights


@lowering(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(
    out: Out, x: Value, grid: Value, mode: int, padding: int, align_corners: bool
) -> Value:
    sampling = _Sampling(x, grid, mode, padding, align_corners)
    terms = sampling.values() * ops.unsqueeze(sampling.weights(), -1)
    sampled = ops.swap_axes(ops.sum_(terms, range(2, x.rank)))
    return ops.reshape(cast(sampled, out.dtype), out.shape)


@lowering(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(
    out: Out,
    grad: Value,
    x: Value,
    grid: Value,
    mode: int,
    padding: int,
    align_corners: bool,
    wanted: Sequence[bool],
) -> list[Value]:
    sampling, count = _Sampling(x, grid, mode, padding, align_corners), x.rank - 2
    grad = ops.swap_axes(ops.flatten(widen(grad), 2))
    grad = ops.reshape(grad, (*grad.shape[:2], *[1] * count, grad.shape[2]))
    shares = ops.flatten(grad * ops.unsqueeze(sampling.weights(), -1), 0, x.rank)
    zeros = ops.full(sampling.table.type, 0)
    by_pixel = prims.scatter(zeros, ops.flatten(sampling.rows), shares, accumulate=True)
    grad_x = ops.move_axis(ops.reshape(by_pixel, (x.shape[0], *x.shape[2:], x.shape[1])), -1, 1)
    if mode == _NEAREST:
        grad_grid = ops.full(grid.type, 0)
    else:
        pull = ops.sum_(grad * sampling.values(), [-1])
        parts = [ops.sum_(pull * sampling.weights(at), range(2, x.rank)) for at in range(count)]
        grad_grid = ops.concatenate([ops.unsqueeze(each, -1) for each in reversed(parts)], -1)
    grads = [grad_x, ops.reshape(grad_grid, grid.shape)]
    return [cast(each, out.dtype) for each, keep in zip(grads, wanted, strict=True) if keep]


@lowering(aten.affine_grid_generator.default)
def affine_grid(out: Out, theta: Value, size: Shape, align_corners: bool) -> Value:
    space = (*size[2:], 1)
    columns = []
    for axis in reversed(range(len(size) - 2)):
        last = cast(space[axis] - 1, out.math)
        extent = ops.maximum(last, 1) if align_corners else last + 1
        columns.append((2 * cast(ops.iota(space, axis), out.math) - last) / extent)
    points = ops.concatenate([*columns, ops.full(TensorType(out.math, space), 1)], -1)
    points = ops.reshape(points, (product(space), len(space)))
    batch = ops.broadcast_to(points, (theta.shape[0], *points.shape))
    return ops.reshape(cast(prims.matmul(batch, ops.swap_axes(widen(theta))), out.dtype), out.shape)
