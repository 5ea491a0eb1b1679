"""Sorting, and the statistics that are read from a sorted axis."""

import functools
import math

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import threefry
from pyxc.lower.aten.axes import at_least_1d
from pyxc.lower.aten.promotion import RuntimeScalar, cast
from pyxc.lower.aten.reductions import as_number, extreme_and_place, finish
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.scans import running_max
from pyxc.lower.aten.selection import place_of_rank, top_places


def sorted_with_places(x: Value, dim: int, descending: bool = False) -> list[Value]:
    """The sorted numbers, and where each came from."""
    x = at_least_1d(as_number(x))
    axis = dim % x.rank
    return [*prims.sort.apply(x, ops.iota(x.shape, axis), axis=axis, descending=descending)]


def _values_and_places(out: Out, values: Value, places: Value) -> list[Value]:
    return [finish(out, values), ops.reshape(places, out.shape)]


@lowering(aten.sort.default)
def sort(out: Out, x: Value, dim: int, descending: bool) -> list[Value]:
    return _values_and_places(out, *sorted_with_places(x, dim, descending))


@lowering(aten.sort.stable)
def stable_sort(out: Out, x: Value, stable: bool | None, dim: int, descending: bool) -> list[Value]:
    return sort(out, x, dim, descending)


@lowering(aten.topk.default)
def topk(out: Out, x: Value, k: int, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    rows = ops.move_axis(at_least_1d(as_number(x)), dim, -1)
    if (places := top_places(rows, k, largest)) is not None:
        both = [ops.move_axis(each, -1, dim) for each in (ops.take_along(rows, -1, places), places)]
        return _values_and_places(out, *both)
    both = sorted_with_places(x, dim, descending=largest)
    return _values_and_places(out, *(ops.narrow(e, dim, 0, k) if x.rank else e for e in both))


def _of_rank(x: Value, dim: int, rank: Value) -> list[Value]:
    """The element that a stable sort would put at `rank`, and its place."""
    x = at_least_1d(as_number(x))
    axis = dim % x.rank
    rank = ops.broadcast_to(rank, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    if (place := place_of_rank(x, axis, rank)) is not None:
        return [ops.take_along(x, axis, place), place]
    return [ops.take_along(each, axis, rank) for each in sorted_with_places(x, axis)]


@lowering(aten.kthvalue.default)
def kthvalue(out: Out, x: Value, k: int, dim: int, keepdim: bool) -> list[Value]:
    return _values_and_places(out, *_of_rank(x, dim, cast(k - 1, DType.i64)))


def _median(x: Value, dim: int, skips_nan: bool) -> list[Value]:
    """The lower of the middle elements, or else the first NaN."""
    x = at_least_1d(as_number(x))
    numbers = ops.sum_(cast(~ops.is_nan(x), DType.i64), [dim], keep=True)
    size = cast(x.shape[dim], DType.i64)
    if skips_nan:
        middle = (ops.where(numbers > 0, numbers, size) - 1) / 2
    else:
        middle = ops.where(numbers < size, numbers, (size - 1) / 2)
    return _of_rank(x, dim, middle)


def _median_of_all(out: Out, x: Value, skips_nan: bool) -> Value:
    if not x.type.is_empty:
        return finish(out, _median(ops.flatten(x), 0, skips_nan)[0])
    if not x.dtype.is_float:
        raise Unsupported("the median of no integers depends on the processor")
    return ops.full(out.type, math.nan)


@lowering(aten.median.dim)
def median(out: Out, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _values_and_places(out, *_median(x, dim, skips_nan=False))


@lowering(aten.nanmedian.dim)
def nanmedian(out: Out, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _values_and_places(out, *_median(x, dim, skips_nan=True))


lowering(aten.median.default)(functools.partial(_median_of_all, skips_nan=False))
lowering(aten.nanmedian.default)(functools.partial(_median_of_all, skips_nan=True))


@lowering(aten.mode.default)
def mode(out: Out, x: Value, dim: int, keepdim: bool) -> list[Value]:
    """The last element of the first of the longest runs in the sorted axis."""
    values, places = sorted_with_places(x, dim)
    position = ops.iota(values.shape, dim)
    before = ops.take_along(values, dim, ops.maximum(position - 1, 0))
    run_start = running_max(ops.where(ops.equal(values, before), 0, position), dim)
    end = ops.unsqueeze(extreme_and_place(position - run_start, dim, largest=True)[1], dim)
    return _values_and_places(out, *(ops.take_along(each, dim, end) for each in (values, places)))


@lowering(aten.randperm.default, uses_rng=True)
def randperm(
    out: Out, count: int, dtype: DType | None, seed: RuntimeScalar, offset: RuntimeScalar
) -> Value:
    keys = threefry.bits64(out.shape, seed.value, offset.value)
    return cast(sorted_with_places(keys, 0)[1], out.dtype)
