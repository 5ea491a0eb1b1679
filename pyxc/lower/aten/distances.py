"""Distances between the rows of matrices, and their gradients."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _differences(x: Value, y: Value) -> Value:
    return ops.unsqueeze(widen(x), -2) - ops.unsqueeze(widen(y), -3)


def _power(x: Value, exponent: float) -> Value:
    return ops.elementwise("pow", x, exponent)


def _lengths(vectors: Value, p: float) -> Value:
    size = prims.abs_(vectors)
    if p == 0:
        return ops.sum_(ops.where(size > 0, 1, size), [-1])
    if p == 1:
        return ops.sum_(size, [-1])
    if p == 2:
        return prims.sqrt(ops.sum_(size * size, [-1]))
    if p == math.inf:
        return ops.maximum(ops.reduce(prims.reduce_max, size, [-1]), 0)
    return _power(ops.sum_(_power(size, p), [-1]), 1 / p)


def _pulls(vectors: Value, p: float, lengths: Value, grad: Value) -> Value:
    """The gradient of each vector, given that of its length."""
    lengths, grad, size = ops.unsqueeze(lengths, -1), ops.unsqueeze(grad, -1), prims.abs_(vectors)
    sign = ops.where(vectors > 0, 1, ops.where(vectors < 0, -1, vectors))
    if p == 0:
        return ops.full(vectors.type, 0)
    if p == 1:
        return grad * sign
    if p == math.inf:
        gap = prims.abs_(size - lengths)
        return grad * sign * ops.where(gap > 0, 0, 1 - gap)
    slopes = vectors / lengths if p == 2 else sign * _power(size / lengths, p - 1)
    is_flat = ops.equal(size if p < 1 else lengths, 0)
    return ops.where(is_flat, 0, grad * slopes)


@lowering(aten._cdist_forward.default)
def cdist(out: Out, x: Value, y: Value, p: float, mode: int | None) -> Value:
    differences = _differences(x, y)
    if p == math.inf:
        # The CPU kernel skips NaN here, though `pdist` does not.
        differences = ops.where(ops.is_nan(differences), 0, differences)
    return cast(_lengths(differences, p), out.dtype)


@lowering(aten._cdist_backward.default)
def cdist_backward(out: Out, grad: Value, x: Value, y: Value, p: float, distances: Value) -> Value:
    pulls = _pulls(_differences(x, y), p, distances, grad)
    return ops.reshape(ops.sum_(pulls, [-2]), out.shape)


@lowering(aten._euclidean_dist.default)
def euclidean_distances(out: Out, x: Value, y: Value) -> Value:
    x, y = widen(x), widen(y)
    batch = out.shape[:-2]
    x, y = (ops.broadcast_to(each, batch + each.shape[-2:]) for each in (x, y))
    squares = ops.sum_(x * x, [-1], keep=True) + ops.unsqueeze(ops.sum_(y * y, [-1]), -2)
    squares = squares - 2 * prims.matmul(x, ops.swap_axes(y))
    return cast(prims.sqrt(ops.maximum(squares, 0)), out.dtype)


def _pair_numbers(count: Dim) -> Value:
    """`[count, count]`: the place of each pair of rows in `pdist`'s result, or -1."""
    rows, columns = (ops.iota([count, count], axis) for axis in (0, 1))
    first, second = ops.minimum(rows, columns), ops.maximum(rows, columns)
    earlier = first * cast(count, DType.i64) - (first * (first + 1) >> 1)
    return ops.where(first < second, earlier + second - first - 1, -1)


@lowering(aten._pdist_forward.default)
def pdist(out: Out, x: Value, p: float) -> Value:
    numbers = _pair_numbers(x.shape[0])
    above = ops.where(ops.iota(numbers.shape, 0) < ops.iota(numbers.shape, 1), numbers, -1)
    lengths = ops.flatten(cast(_lengths(_differences(x, x), p), out.dtype))
    return prims.scatter(ops.full(out.type, 0), ops.flatten(above), lengths, accumulate=False)


@lowering(aten._pdist_backward.default)
def pdist_backward(out: Out, grad: Value, x: Value, p: float, distances: Value) -> Value:
    numbers = _pair_numbers(x.shape[0])
    distances, grad = (prims.gather(each, numbers) for each in (distances, grad))
    pulls = _pulls(_differences(x, x), p, distances, grad)
    return ops.sum_(ops.where(ops.unsqueeze(numbers >= 0, -1), pulls, 0), [1])
