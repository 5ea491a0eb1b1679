"""Primitives that depend on the order of the elements along an axis."""

from collections.abc import Callable, Sequence

import numpy as np

from pyxc.ir.dims import surely_less
from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.graph import Graph
from pyxc.ir.primitive import primitive, require, require_axes, require_kind
from pyxc.ir.prims.reduction import reduce
from pyxc.ir.types import TensorType

# A kernel takes time in proportion to it for each element that it keeps.
MAX_TOP_K = 256


def _sort(keys: Array, *carried: Array, axis: int, descending: bool) -> list[Array]:
    comparable = keys.astype(np.float64) if DType.of(keys).is_float else keys
    if descending:
        from_the_end = np.argsort(np.flip(comparable, axis), axis, kind="stable")
        order = keys.shape[axis] - 1 - np.flip(from_the_end, axis)
    else:
        order = np.argsort(comparable, axis, kind="stable")
    return [np.take_along_axis(each, order, axis) for each in (keys, *carried)]


@primitive(_sort)
def sort(keys: TensorType, *carried: TensorType, axis: int, descending: bool) -> list[TensorType]:
    """Every operand in the order of `keys`. NaN is the largest key, and ties keep their order."""
    require_axes((axis,), keys.rank)
    require_kind(keys, Kind.NUMBER)
    require(all(each.shape == keys.shape for each in carried), "operands must have one shape")
    return [keys, *carried]


def _top_k(keys: Array, count: int) -> Array:
    return np.argsort(~keys, 1, kind="stable")[:, :count]


@primitive(_top_k)
def top_k(keys: TensorType, *, count: int) -> TensorType:
    """The places of the `count` largest in each row of an `i32` matrix. Ties keep their order."""
    require(keys.rank == 2 and keys.dtype is DType.i32, "the keys must be a matrix of i32")
    require(0 < count <= MAX_TOP_K, f"the count must be from 1 to {MAX_TOP_K}")
    rows, length = keys.shape
    require(not surely_less(length, count), "a row is shorter than the count")
    require(not surely_less(int(DType.i32.highest), length), "a row's length must fit in an i32")
    return TensorType(DType.i64, (rows, count))


def _scan(x: Array, identity: Array, axis: int, body: Callable[..., Sequence[Array]]) -> Array:
    totals, reach = np.moveaxis(x, axis, 0).copy(), 1
    while reach < len(totals):
        (totals[reach:],) = body(totals[:-reach].copy(), totals[reach:].copy())
        reach *= 2
    return np.moveaxis(totals, 0, axis)


@primitive(_scan)
def scan(x: TensorType, identity: TensorType, *, axis: int, body: Graph) -> TensorType:
    """Running reductions along `axis`. The identity and the body are as for `reduce`."""
    require_kind(x, Kind.BITS | Kind.FLOAT)
    reduce.type_rule(x, identity, axes=(axis,), body=body)
    return x
