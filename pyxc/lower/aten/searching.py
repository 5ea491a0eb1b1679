"""Finding values in tensors, and drawing from weighted choices."""

import math
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import threefry
from pyxc.ir.library.counting import repeat
from pyxc.ir.shape_env import prefer_static
from pyxc.lower.aten.axes import conformed
from pyxc.lower.aten.indexing import check_all, checked
from pyxc.lower.aten.promotion import Operand, RuntimeScalar, cast, common_dtype
from pyxc.lower.aten.reductions import as_number
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.sorting import sorted_with_places

# Up to this many values, comparing with each costs less than sorting them.
_FEW_CANDIDATES = 256


def _bisect(table: Value, values: Value, is_after: Callable[[Value, Value], Value]) -> Value:
    """For each value, the first place on the table's last axis where `is_after(value, entry)` ends.

    It visits the entries that the CPU does, so the two agree even on a table that is not sorted.
    """

    def halve(
        iteration: Value, low: Value, high: Value, table: Value, values: Value
    ) -> list[Value]:
        middle = (low + high) >> 1
        entries = (
            ops.take_along(table, -1, middle) if table.rank > 1 else prims.gather(table, middle)
        )
        goes_up = (low < high) & is_after(values, entries)
        return [ops.where(goes_up, middle + 1, low), ops.where(goes_up, high, middle)]

    size, places = table.shape[-1], values.type.with_dtype(DType.i64)
    if size == 0 or places.is_empty:
        return ops.full(places, 0)
    bounds = [ops.full(places, 0), ops.full(places, size)]
    prefer_static(size)
    if table.rank > 1:
        table = conformed(table, (*values.shape[:-1], size))
    return repeat(_bit_length(size), halve, bounds, [table, values])[0]


def _bit_length(size: Dim) -> int | Value:
    if isinstance(size, int):
        return size.bit_length()
    return ops.sum_(cast(cast(size, DType.i64) >> ops.iota([63], 0) > 0, DType.i64), [0])


def upper_bound(table: Value, values: Value) -> Value:
    """How many entries of a sorted table are at most each value."""
    return _bisect(table, values, lambda value, entry: ~(entry > value))


def _comparable(first: Operand, second: Operand) -> list[Value]:
    dtype = common_dtype(first, second)
    return [as_number(cast(each, dtype)) for each in (first, second)]


@lowering(aten.searchsorted.Tensor)
def searchsorted(
    out: Out,
    table: Value,
    values: Operand,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    table, values = _comparable(table, values)
    if sorter is not None:
        order = checked(sorter, table.shape[-1], "searchsorted", "RuntimeError")
        table = ops.take_along(table, -1, order)
    if right or side == "right":
        return cast(upper_bound(table, values), out.dtype)
    return cast(_bisect(table, values, lambda value, entry: ~(entry >= value)), out.dtype)


@lowering(aten.bucketize.Tensor)
def bucketize(out: Out, values: Operand, table: Value, out_int32: bool, right: bool) -> Value:
    return searchsorted(out, table, values, out_int32, right)


@lowering(aten.isin.Tensor_Tensor)
def isin(out: Out, x: Operand, candidates: Operand, assume_unique: bool, invert: bool) -> Value:
    x, candidates = _comparable(x, candidates)
    candidates = ops.flatten(candidates)
    if surely_less(_FEW_CANDIDATES, candidates.size) and surely_less(_FEW_CANDIDATES, x.size):
        table = prims.sort(candidates, axis=0, descending=False)
        places = _bisect(table, x, lambda value, entry: entry < value)
        found = ops.equal(prims.gather(table, places), x)
    else:
        found = ops.any_(ops.equal(ops.unsqueeze(x, -1), candidates), [-1])
    return ~found if invert else found


def ranks_among_true(mask: Value) -> Value:
    """For a vector: how many true elements come before each true one, and -1 for the others."""
    return ops.where(mask, prims.cumsum(cast(mask, DType.i64), axis=0) - 1, -1)


def coordinates_of_true(mask: Value, count: Dim, fill: int) -> Value:
    """A row for each of the first `count` true elements. Rows that are left over hold `fill`."""
    ranks = ranks_among_true(ops.flatten(mask))
    nowhere = ops.full(ranks.type.with_shape([count]), -1)
    places = prims.scatter(nowhere, ranks, ops.iota(ranks.shape, 0), accumulate=False)
    columns, rest = [], places
    for size in reversed(mask.shape[1:]):
        outer = rest / cast(size, DType.i64)
        columns.append(rest - outer * cast(size, DType.i64))
        rest = outer
    filled = [ops.where(places < 0, fill, each) for each in (rest, *reversed(columns))]
    return ops.concatenate([ops.unsqueeze(each, 1) for each in filled], 1)


@lowering(aten.nonzero_static.default)
def nonzero_static(out: Out, x: Value, size: Dim, fill: int) -> Value:
    if x.type.is_empty or out.type.is_empty:
        return ops.full(out.type, fill)
    return coordinates_of_true(cast(x, DType.i1), size, fill)


@lowering(aten.multinomial.default, uses_rng=True, probe_value=1)
def multinomial(
    out: Out,
    weights: Value,
    count: int,
    replacement: bool,
    seed: RuntimeScalar,
    offset: RuntimeScalar,
) -> Value:
    weights = cast(weights, DType.f64)
    is_valid = (weights >= 0) & (weights < math.inf)
    check_all(is_valid, "RuntimeError", "multinomial: a weight is negative, infinite or NaN")
    check_all(ops.any_(weights > 0, [-1]), "RuntimeError", "multinomial: the weights sum to zero")
    if replacement or count == 1:
        totals = prims.cumsum(weights, axis=weights.rank - 1)
        whole = ops.narrow(totals, -1, weights.shape[-1] - 1, 1)
        drawn = threefry.uniform(out.shape, DType.f64, seed.value, offset.value) * whole
        if count == 1:
            return ops.sum_(cast(totals <= drawn, DType.i64), [-1], keep=True)
        return upper_bound(totals, drawn)
    # Each choice waits for an exponential time at the rate of its weight, and the first ones win.
    unit = threefry.uniform(weights.shape, DType.f64, seed.value, offset.value)
    waits = ops.where(weights > 0, -prims.log(1 - unit) / weights, math.inf)
    return ops.narrow(sorted_with_places(waits, -1)[1], -1, 0, count)
