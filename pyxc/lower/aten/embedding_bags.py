"""Sums, means and maxima of bags of embeddings, their gradients, and renormalizing a table."""

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library.loops import loop_while
from pyxc.ir.types import TensorType
from pyxc.lower.aten.indexing import check_all, checked, in_range
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.reductions import vector_norm
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.taps import add_up

_SUM, _MEAN, _MAX = range(3)


def _tally(places: Value, size: Dim) -> Value:
    return add_up(ops.full(places.type, 1), 0, places, size)


def _bag_of_each(offsets: Value, count: Dim) -> Value:
    return prims.cumsum(_tally(cast(offsets, DType.i64), count), axis=0) - 1


def _check_offsets(offsets: Value, count: Dim) -> None:
    bounds = ops.pad_end(offsets, 0, 1, cast(count, DType.i64))
    rises = offsets <= ops.narrow(bounds, 0, 1, offsets.size)
    starts_at_0 = (ops.iota(offsets.shape, 0) > 0) | ops.equal(offsets, 0)
    message = f"embedding_bag: offsets must rise from 0 to at most the input's length, {count}"
    check_all(rises & starts_at_0, "RuntimeError", message)


def _maxima(table: Value, ids: Value, padding: int, starts: Value, stops: Value) -> list[Value]:
    """Each bag's largest values and their rows, from a walk through all bags at once."""

    def visit(at: Value, peaks: Value, rows: Value) -> list[Value]:
        row = prims.gather(ops.pad_end(ids, 0, 1), at)
        values = prims.gather(table, row)
        counts = ops.unsqueeze((at < stops) & ops.not_equal(row, padding), 1)
        wins = counts & ((rows < 0) | (values > peaks))
        return [
            at + 1,
            ops.where(wins, values, peaks),
            ops.where(wins, ops.unsqueeze(row, 1), rows),
        ]

    zeros = ops.full(table.type.with_shape((starts.size, table.shape[1])), 0)
    none = ops.full(zeros.type.with_dtype(DType.i64), -1)
    _, peaks, rows = loop_while(
        lambda at, *_: ops.any_(at < stops, [0]), visit, starts, zeros, none
    )
    return [peaks, ops.maximum(rows, 0)]


@lowering(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    out: Out,
    table: Value,
    ids: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value]:
    """Also returns each id's bag, each bag's size and the rows of its maxima, for the gradient."""
    if ids.rank != 1 or out.type.is_empty:
        raise Unsupported("its ids are not a vector, or its result is empty")
    ids = checked(ids, table.shape[0], "embedding_bag", "RuntimeError")
    offsets, count = cast(offsets, DType.i64), out.shape[0]
    _check_offsets(offsets, ids.size)
    starts = ops.narrow(offsets, 0, 0, count)
    bags = _bag_of_each(starts, ids.size)
    members = ops.where(ops.equal(ids, padding), -1, bags)
    sizes = rows = _tally(members, count)
    if mode == _MAX:
        stops = ops.pad(starts, cast(ids.size, DType.i64), [-1], [1])
        result, rows = _maxima(widen(table), ids, padding, starts, stops)
    else:
        # Ids past the last offset join the last bag, except in the CPU's kernel for plain sums.
        if has_last_offset and padding < 0 and table.dtype is not DType.f64:
            members = _bag_of_each(offsets, ids.size)
        terms = widen(prims.gather(table, ids))
        terms = terms if weights is None else terms * ops.unsqueeze(widen(weights), 1)
        result = add_up(terms, 0, members, count)
        if mode == _MEAN:
            result = result / ops.unsqueeze(cast(ops.maximum(sizes, 1), out.math), 1)
        else:
            sizes = rows = ops.full(sizes.type, 0)
    return list(map(_fitted, [result, bags, sizes, rows], out.types))


def _fitted(x: Value, type_: TensorType) -> Value:
    """Fits a result to the CPU's shape, which is empty or oversized where it goes unused."""
    if type_.is_empty:
        return ops.full(type_, 0)
    spare = [need - have for need, have in zip(type_.shape, x.shape, strict=True)]
    return ops.pad(cast(x, type_.dtype), 0, [0] * x.rank, spare)


@lowering(aten._embedding_bag_dense_backward.default)
def embedding_bag_dense_backward(
    out: Out,
    grad: Value,
    ids: Value,
    bags: Value,
    sizes: Value,
    peak_rows: Value,
    rows: Dim,
    by_frequency: bool,
    mode: int,
    weights: Value | None,
    padding: int,
) -> Value:
    grad, ids = widen(grad), cast(ids, DType.i64)
    sizes = ops.unsqueeze(ops.narrow(sizes, 0, 0, grad.shape[0]), 1)
    if mode == _MAX:
        places = cast(peak_rows, DType.i64) * cast(grad.shape[1], DType.i64)
        places = ops.where(sizes > 0, places + ops.iota(grad.shape, 1), -1)
        return cast(ops.reshape(add_up(grad, 0, places, out.type.size), out.shape), out.dtype)
    if by_frequency:
        raise Unsupported("the CPU scales some rows by the frequency of other rows")
    if mode == _MEAN:
        grad = grad / cast(ops.maximum(sizes, 1), out.math)
    terms = prims.gather(grad, bags)
    terms = terms if weights is None else terms * ops.unsqueeze(widen(weights), 1)
    counts = ops.not_equal(ids, padding) & in_range(bags, grad.shape[0])
    return cast(add_up(terms, 0, ops.where(counts, ids, -1), rows), out.dtype)


def _bags(ids: Value, offsets: Value, saved: Value) -> Value:
    return _bag_of_each(offsets, ids.size) if saved.type.is_empty else saved


@lowering(aten._embedding_bag_backward.default)
def embedding_bag_backward(
    out: Out,
    grad: Value,
    ids: Value,
    offsets: Value,
    bags: Value,
    sizes: Value,
    peak_rows: Value,
    rows: Dim,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    padding: int,
) -> Value:
    saved = _bags(ids, offsets, bags), sizes, peak_rows
    return embedding_bag_dense_backward(
        out, grad, ids, *saved, rows, by_frequency, mode, weights, padding
    )


@lowering(aten._embedding_bag_per_sample_weights_backward.default)
def weights_backward(
    out: Out,
    grad: Value,
    table: Value,
    ids: Value,
    offsets: Value,
    bags: Value,
    mode: int,
    padding: int,
) -> Value:
    bags = _bags(ids, offsets, bags)
    slopes = ops.sum_(widen(prims.gather(grad, bags)) * widen(prims.gather(table, ids)), [1])
    counts = ops.not_equal(ids, padding) & in_range(bags, grad.shape[0])
    return cast(ops.where(counts, slopes, 0), out.dtype)


@lowering(aten.embedding_renorm.default)
def embedding_renorm(out: Out, table: Value, ids: Value, limit: float, order: float) -> Value:
    ids = ops.flatten(cast(ids, DType.i64))
    from_front = ops.where(ids < 0, ids + cast(table.shape[0], DType.i64), ids)
    ids = checked(from_front, table.shape[0], "embedding_renorm")
    rows = widen(prims.gather(table, ids))
    norm_type = TensorType(out.dtype, (ids.size, 1))
    norms = widen(vector_norm(Out((norm_type,)), rows, order, 1, True, None))
    shrunk = ops.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    return prims.scatter(table, ids, cast(shrunk, out.dtype), accumulate=False)
