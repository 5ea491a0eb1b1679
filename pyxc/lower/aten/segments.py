"""Reductions over runs of neighbouring elements."""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import Scalar, cast, widen
from pyxc.lower.aten.reductions import finish
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.scatters import combine_rows, identity_of
from pyxc.lower.aten.searching import upper_bound


class _Segments:
    """The data as a matrix, and for each of its rows the row of the result that it goes to."""

    def __init__(self, data: Value, lengths: Value | None, offsets: Value | None) -> None:
        if offsets is None:
            assert lengths is not None
            ends = prims.cumsum(cast(lengths, DType.i64), axis=lengths.rank - 1)
            offsets = ops.pad(ends, 0, [0] * (ends.rank - 1) + [1], [0] * ends.rank)
        self._rank = offsets.rank
        offsets = ops.flatten(cast(offsets, DType.i64), 0, -1)
        batch, count, size = offsets.shape[0], offsets.shape[1] - 1, data.shape[self._rank - 1]
        starts, ends = (ops.narrow(offsets, 1, first, count) for first in (0, 1))
        fits = (starts >= 0) & (starts <= ends) & (ends <= cast(size, DType.i64))
        check_all(fits, "RuntimeError", "segment_reduce: a segment does not lie within the data")
        self.data = self.as_matrix(data)
        self.lengths = ops.reshape(cast(ends - starts, self.data.dtype), (batch * count, 1))
        self._totals = TensorType(self.data.dtype, (batch * count, self.data.shape[1]))
        segment, limit = (
            upper_bound(offsets, ops.iota((batch, size), 1)) - 1,
            cast(count, DType.i64),
        )
        rows = ops.iota(segment.shape, 0) * limit + segment
        self.rows = ops.flatten(ops.where((segment >= 0) & (segment < limit), rows, -1))

    def as_matrix(self, x: Value) -> Value:
        return ops.flatten(ops.flatten(widen(x), 0, self._rank), 1)

    def reduce(self, x: Value, how: str, initial: Scalar | None = None) -> Value:
        start = cast(identity_of(how, x.dtype) if initial is None else initial, x.dtype)
        return combine_rows(ops.broadcast_to(start, self._totals.shape), self.rows, x, how)

    def spread(self, totals: Value) -> Value:
        return prims.gather(totals, self.rows)

    def count(self, mask: Value) -> Value:
        """For each element, how many of its segment are true."""
        return self.spread(self.reduce(cast(mask, self.data.dtype), "sum"))


@lowering(aten.segment_reduce.default)
def segment_reduce(
    out: Out,
    data: Value,
    how: str,
    lengths: Value | None,
    indices: Value | None,
    offsets: Value | None,
    axis: int,
    unsafe: bool,
    initial: Scalar | None,
) -> Value:
    segments = _Segments(data, lengths, offsets)
    totals = segments.reduce(segments.data, how, initial)
    if how == "mean":
        totals = totals / (
            segments.lengths if initial is None else ops.maximum(segments.lengths, 1)
        )
    return finish(out, totals)


@lowering(aten._segment_reduce_backward.default)
def segment_reduce_backward(
    out: Out,
    grad: Value,
    result: Value,
    data: Value,
    how: str,
    lengths: Value | None,
    offsets: Value | None,
    axis: int,
    initial: Scalar | None,
) -> Value:
    segments = _Segments(data, lengths, offsets)
    x = segments.data
    grad, result = (segments.spread(segments.as_matrix(each)) for each in (grad, result))
    if how == "mean":
        grad = grad / segments.spread(segments.lengths)
    elif how == "prod":
        grad = grad * _product_of_others(segments, result, initial)
    elif how != "sum":
        is_extreme = ops.is_nan(x) | ops.equal(x, result)
        # The CPU shares only a positive gradient among ties.
        grad = ops.where(
            is_extreme, ops.where(grad > 0, grad / segments.count(is_extreme), grad), 0
        )
    return finish(out, ops.where(ops.unsqueeze(segments.rows >= 0, 1), grad, 0))


def _product_of_others(segments: _Segments, whole: Value, initial: Scalar | None) -> Value:
    x = segments.data
    is_zero, is_nan = ops.equal(x, 0), ops.is_nan(x)
    others = segments.spread(segments.reduce(ops.where(is_zero | is_nan, 1, x), "prod", initial))
    for mask, factor in ((is_zero, 0), (is_nan, math.nan)):
        others = ops.where(segments.count(mask) > cast(mask, x.dtype), others * factor, others)
    return ops.where(is_zero | is_nan, others, whole / x)
