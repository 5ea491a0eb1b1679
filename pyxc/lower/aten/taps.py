"""Linear maps along one axis, and their transposes.

Pooling, resizing and padding are such maps, one axis after another, and their gradients are the
transposes.
"""

from collections.abc import Sequence
from typing import NamedTuple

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
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if self._are_tiles():
            used = ops.narrow(x, axis, 0, self.places.size)
            terms = ops.reshape(used, (*before, *self.places.shape, *after))
        elif repeats := self._repeats():
            copies = _repeated(x, axis + 1, repeats)
            terms = ops.reshape(copies, (*before, *self.places.shape, *after))
        else:
            spare = int((self.places == self.size).any())
            terms = take(ops.pad_end(x, axis, spare), axis, self._constant_places())
        return _summed(self._weighted(terms, axis), axis + 1)

    def transpose(self, grad: Value, axis: int) -> Value:
        terms = self._weighted(_repeated(grad, axis + 1, self.places.shape[1]), axis)
        if self._are_tiles():
            merged = ops.flatten(terms, axis, axis + 2)
            return ops.pad_end(merged, axis, self.size - self.places.size)
        if repeats := self._repeats():
            shape = (*grad.shape[:axis], self.size, repeats, *grad.shape[axis + 1 :])
            return _summed(ops.reshape(terms, shape), axis + 1)
        return add_up(terms, axis, self._constant_places(), self.size)

    def _are_tiles(self) -> bool:
        in_order = np.array_equal(self.places.ravel(), np.arange(self.places.size))
        return in_order and self.places.size <= self.size

    def _repeats(self) -> int:
        """How often the map repeats each element, or 0 if it does something else."""
        count = len(self.places) // max(self.size, 1)
        return count * np.array_equal(self.places, np.arange(self.size).repeat(count)[:, None])

    def _constant_places(self) -> Value:
        return prims.constant(value=DType.i64.cast(self.places))

    def _weighted(self, terms: Value, axis: int) -> Value:
        if self.weights is None:
            return terms
        weights = prims.constant(value=terms.dtype.cast(self.weights))
        return terms * ops.broadcast(weights, terms.shape, [axis, axis + 1])


def apply_all(x: Value, maps: Sequence[Taps]) -> Value:
    """Applies one map to each of the last axes."""
    for axis, taps in reversed(list(enumerate(maps, start=x.rank - len(maps)))):
        x = taps.apply(x, axis)
    return x


def transpose_all(grad: Value, maps: Sequence[Taps]) -> Value:
    for axis, taps in enumerate(maps, start=grad.rank - len(maps)):
        grad = taps.transpose(grad, axis)
    return grad


def _repeated(x: Value, axis: int, count: int) -> Value:
    shape = (*x.shape[:axis], count, *x.shape[axis:])
    return ops.broadcast_to(ops.unsqueeze(x, axis), shape)


def _summed(x: Value, axis: int) -> Value:
    """A single term is kept as it is, with its dtype and the sign of its zeros."""
    return ops.flatten(x, axis - 1, axis + 1) if x.shape[axis] == 1 else ops.sum_(x, [axis])
