"""Layout ops: primitives that rearrange elements without changing them."""

import numpy as np

from pyxc.ir.dims import Dim, product, surely_less
from pyxc.ir.dtypes import Array
from pyxc.ir.primitive import (
    primitive,
    require,
    require_axes,
    require_one_dtype,
    require_one_per_axis,
)
from pyxc.ir.types import Axes, Shape, TensorType

Sizes = tuple[int, ...]


@primitive(lambda x, shape: x.reshape(shape), is_layout=True)
def reshape(x: TensorType, *, shape: Shape) -> TensorType:
    """The same elements, in row-major order, in another shape."""
    require(product(shape) == x.size, f"{list(shape)} must hold {x.size} elements")
    return x.with_shape(shape)


@primitive(lambda x, order: x.transpose(order), is_layout=True)
def transpose(x: TensorType, *, order: Axes) -> TensorType:
    """Axis `i` of the result is axis `order[i]` of the operand."""
    require(sorted(order) == list(range(x.rank)), f"{list(order)} must permute the axes")
    return x.with_shape(x.shape[axis] for axis in order)


def _broadcast(x: Array, shape: Sizes, axes: Axes) -> Array:
    kept = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return np.broadcast_to(x.reshape(kept), shape)


@primitive(_broadcast, is_layout=True)
def broadcast(x: TensorType, *, shape: Shape, axes: Axes) -> TensorType:
    """Repeats along new axes. The operand's axes become `axes`, in order and at their size."""
    require_axes(axes, len(shape))
    require(list(axes) == sorted(axes), "axes must be in increasing order")
    kept = tuple(shape[axis] for axis in axes)
    require(kept == x.shape, f"axes {list(axes)} of {list(shape)} must be the operand's shape")
    return x.with_shape(shape)


def _region(start: Sizes, shape: Sizes, step: Sizes) -> tuple[slice, ...]:
    bounds = zip(start, shape, step, strict=True)
    return tuple(slice(first, first + count * by, by) for first, count, by in bounds)


@primitive(lambda x, start, shape, step: x[_region(start, shape, step)], is_layout=True)
def slice_(x: TensorType, *, start: Shape, shape: Shape, step: Sizes) -> TensorType:
    """`shape` elements along each axis, `step` apart, from `start` on."""
    require_one_per_axis(x.rank, start=start, shape=shape, step=step)
    for first, count, by, size in zip(start, shape, step, x.shape, strict=True):
        require(by > 0, "steps must be positive")
        outside = surely_less(first, 0) or surely_less(size, first + (count - 1) * by + 1)
        require(count == 0 or not outside, f"{count} elements from {first} on exceed {size}")
    return x.with_shape(shape)


def _padded_size(size: Dim, low: Dim, high: Dim, between: int) -> Dim:
    return low + size + high + (0 if size == 0 else (size - 1) * between)


def _pad(x: Array, fill: Array, low: Sizes, high: Sizes, between: Sizes) -> Array:
    sizes = tuple(map(_padded_size, x.shape, low, high, between))
    result = np.full(sizes, fill, x.dtype)  # type: ignore[type-var]
    result[_region(low, x.shape, tuple(gap + 1 for gap in between))] = x
    return result


@primitive(_pad)
def pad(x: TensorType, fill: TensorType, *, low: Shape, high: Shape, between: Sizes) -> TensorType:
    """Puts `fill` before, after and between the elements of each axis."""
    require(fill == x.with_shape(()), "the fill must be a scalar of the operand's dtype")
    require_one_per_axis(x.rank, low=low, high=high, between=between)
    negative = any(surely_less(amount, 0) for amount in (*low, *high, *between))
    require(not negative, "padding must not be negative")
    return x.with_shape(map(_padded_size, x.shape, low, high, between))


@primitive(lambda *parts, axis: np.concatenate(parts, axis))
def concatenate(first: TensorType, *rest: TensorType, axis: int) -> TensorType:
    """The operands, joined along `axis`."""
    require_one_dtype(first, *rest)
    require_axes((axis,), first.rank)
    before, total, after = first.shape[:axis], first.shape[axis], first.shape[axis + 1 :]
    for part in rest:
        fits = part.rank == first.rank and part.shape == (*before, part.shape[axis], *after)
        require(fits, f"shapes may differ only along axis {axis}")
        total = total + part.shape[axis]
    return first.with_shape((*before, total, *after))


@primitive(lambda x, axes: np.flip(x, axes), is_layout=True)
def reverse(x: TensorType, *, axes: Axes) -> TensorType:
    """The elements in the opposite order along `axes`."""
    require_axes(axes, x.rank)
    return x
