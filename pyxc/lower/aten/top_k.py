"""The places of a row's few largest elements, found without sorting the row.

The largest `k` lie in the `k` chunks with the largest maxima. Once few candidates are left, each
one's rank is the number of those that come before it.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats
from pyxc.ir.shape_env import assume_less

_MAX_K = 64
_CHUNK = 16
# Ranking takes quadratic time.
_MAX_RANKED = 2048


def top_places(x: Value, k: Dim, largest: bool) -> Value | None:
    """Along the last axis, with the first of equal elements first. None if a sort is better."""
    if not isinstance(k, int) or not 0 < k <= _MAX_K or x.type.is_empty:
        return None
    keys = ops.flatten(_keys(x), 0, x.rank - 1)
    places = _top(keys if largest else ~keys, k)
    return None if places is None else ops.reshape(places, (*x.shape[:-1], k))


def _keys(x: Value) -> Value:
    """Signed integers in the same order, with NaN above all and the two zeros equal."""
    if not x.dtype.is_float:
        return x if x.dtype is DType.i64 else ops.convert(x, DType.i32)
    bits = floats.bits_of(x)
    size = bits & bits.dtype.highest
    return ops.where(ops.is_nan(x), bits.dtype.highest, ops.where(bits < 0, -size, size))


def _top(keys: Value, k: int) -> Value | None:
    rows, length = keys.shape
    width = _CHUNK if k <= _CHUNK else _CHUNK // 2
    if not assume_less(2 * k * width, length):
        is_short = assume_less(length, _MAX_RANKED + 1)
        return _ranked(keys, ops.iota(keys.shape, 1, DType.i32), k) if is_short else None
    count = ceil_divide(length, width)
    # The padding comes last, and so loses every tie.
    padded = ops.pad_end(keys, 1, count * width - length, keys.dtype.lowest)
    chunks = _top(ops.reduce(prims.reduce_max, ops.reshape(padded, (rows, count, width)), [2]), k)
    if chunks is None:
        return None
    places = ops.flatten(ops.unsqueeze(chunks, 2) * width + ops.iota([width], 0), 1)
    return _ranked(ops.take_along(padded, 1, places), ops.convert(places, DType.i32), k)


def _ranked(keys: Value, places: Value, k: int) -> Value:
    # Each is read once for each of the others.
    keys, places = prims.barrier(keys), prims.barrier(places)
    own, others = ops.unsqueeze(keys, 2), ops.unsqueeze(keys, 1)
    is_earlier = ops.unsqueeze(places, 1) < ops.unsqueeze(places, 2)
    comes_before = (others > own) | (ops.equal(others, own) & is_earlier)
    ranks = ops.unsqueeze(ops.sum_(ops.convert(comes_before, DType.i32), [2]), 1)
    is_chosen = ops.equal(ranks, ops.iota([k, 1], 0, DType.i32))
    return ops.convert(ops.sum_(ops.where(is_chosen, ops.unsqueeze(places, 1), 0), [2]), DType.i64)
