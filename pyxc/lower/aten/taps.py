"""Linear maps along one axis, and their transposes.

Pooling, resizing and padding are such maps, one axis after another, and their gradients are the
transposes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType


def take(x: Value, axis: int, places: Value) -> Value:
    """Replaces `axis` by the axes of `places`, which point along it."""
    picked = prims.gather(ops.move_axis(x, axis, 0), places)
    new, before = range(places.rank), range(places.rank, places.rank + axis)
    return ops.transpose(picked, (*before, *new, *range(before.stop, picked.rank)))


def add_up(x: Value, axis: int, places: Value, size: Dim) -> Value:
    """The transpose of `take`, for an axis of `size`. Places out of range are skipped."""
    updates = ops.move_axis(ops.flatten(x, axis, axis + places.rank), axis, 0)
    zeros = ops.full(TensorType(x.dtype, (size, *updates.shape[1:])), 0)
    total = prims.scatter(zeros, ops.flatten(places), updates, accumulate=True)
    return ops.move_axis(total, 0, axis)


class LinearMap(Protocol):
    def apply(self, x: Value, axis: int) -> Value: ...
    def transpose(self, grad: Value, axis: int) -> Value: ...


class Tiles(NamedTuple):
    """Sums `runs` runs of `width` elements, from the start of an axis of `size`."""

    size: Dim
    runs: Dim
    width: Dim

    def apply(self, x: Value, axis: int) -> Value:
        used = ops.narrow(x, axis, 0, self.runs * self.width)
        shape = (*x.shape[:axis], self.runs, self.width, *x.shape[axis + 1 :])
        return _summed(ops.reshape(used, shape), axis + 1)

    def transpose(self, grad: Value, axis: int) -> Value:
        merged = Repeats(self.runs, self.width).apply(grad, axis)
        return ops.pad_end(merged, axis, self.size - self.runs * self.width)


class Repeats(NamedTuple):
    """Repeats each element of an axis of `size`."""

    size: Dim
    times: Dim

    def apply(self, x: Value, axis: int) -> Value:
        return ops.repeat_interleave(x, axis, self.times)

    def transpose(self, grad: Value, axis: int) -> Value:
        return Tiles(self.size * self.times, self.size, self.times).apply(grad, axis)


class ComputedTaps(NamedTuple):
    """Like `Taps`, with places and weights that the graph computes."""

    size: Dim
    places: Value
    weights: Value | None = None
    # Whether any place stands for no element.
    has_gaps: bool = False

    @classmethod
    def of_ranges(cls, size: Dim, starts: Value, stops: Value, longest: Dim) -> "ComputedTaps":
        places = ops.unsqueeze(starts, 1) + ops.iota([longest], 0)
        places = ops.where(places < ops.unsqueeze(stops, 1), places, ops.scalar(size, DType.i64))
        return cls(size, places, has_gaps=True)

    def apply(self, x: Value, axis: int) -> Value:
        terms = take(ops.pad_end(x, axis, int(self.has_gaps)), axis, self.places)
        return _summed(self._weighted(terms, axis), axis + 1)

    def transpose(self, grad: Value, axis: int) -> Value:
        terms = self._weighted(_repeated(grad, axis + 1, self.places.shape[1]), axis)
        return add_up(terms, axis, self.places, self.size)

    def _weighted(self, terms: Value, axis: int) -> Value:
        if self.weights is None:
            return terms
        weights = ops.convert(self.weights, terms.dtype)
        return terms * ops.broadcast(weights, terms.shape, [axis, axis + 1])


class Taps(NamedTuple):
    """Element `i` of the result sums the elements at `places[i]` of an axis of `size`.

    A place equal to `size` stands for no element. A weight of zero would not do: it spreads NaN.
    """

    size: int
    places: Array
    weights: Array | None = None

    @classmethod
    def of_ranges(cls, size: int, starts: Array, stops: Array) -> "Taps":
        places = starts[:, None] + np.arange((stops - starts).max(initial=1))
        return cls(size, np.where(places < stops[:, None], places, size))

    @classmethod
    def identity(cls, size: int) -> "Taps":
        return cls(size, np.arange(size)[:, None])

    def apply(self, x: Value, axis: int) -> Value:
        return self._simplest(x.dtype).apply(x, axis)

    def transpose(self, grad: Value, axis: int) -> Value:
        return self._simplest(grad.dtype).transpose(grad, axis)

    def _simplest(self, dtype: DType) -> LinearMap:
        places, times = self.places, len(self.places) // max(self.size, 1)
        if self.weights is None:
            if np.array_equal(places.ravel(), np.arange(places.size)) and places.size <= self.size:
                return Tiles(self.size, *places.shape)
            if times and np.array_equal(places, np.arange(self.size).repeat(times)[:, None]):
                return Repeats(self.size, times)
        weights = None if self.weights is None else prims.constant(value=dtype.cast(self.weights))
        has_gaps = bool((places == self.size).any())
        return ComputedTaps(
            self.size, prims.constant(value=DType.i64.cast(places)), weights, has_gaps
        )


def apply_all(x: Value, maps: Sequence[LinearMap]) -> Value:
    """Applies one map to each of the last axes."""
    for axis, taps in reversed(list(enumerate(maps, start=x.rank - len(maps)))):
        x = taps.apply(x, axis)
    return x


def transpose_all(grad: Value, maps: Sequence[LinearMap]) -> Value:
    for axis, taps in enumerate(maps, start=grad.rank - len(maps)):
        grad = taps.transpose(grad, axis)
    return grad


def _repeated(x: Value, axis: int, count: Dim) -> Value:
    shape = (*x.shape[:axis], count, *x.shape[axis:])
    return ops.broadcast_to(ops.unsqueeze(x, axis), shape)


def _summed(x: Value, axis: int) -> Value:
    """A single term is kept as it is, with its dtype and the sign of its zeros."""
    return ops.flatten(x, axis - 1, axis + 1) if x.shape[axis] == 1 else ops.sum_(x, [axis])
