"""The places of a row's few largest elements, in terms of reductions.

The largest `k` lie in the `k` chunks with the largest maxima. Once few candidates are left, each
one's rank is the number of those that come before it.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.shape_env import assume_less

_CHUNK = 16
# Ranking takes quadratic time.
_MAX_RANKED = 2048


def top_k(keys: Value, k: int) -> Value:
    """What the primitive of this name gives, for signed integers of any width and any `k`."""
    if (places := _among_chunks(keys, k)) is not None:
        return places
    _, order = prims.sort.apply(keys, ops.iota(keys.shape, 1), axis=1, descending=True)
    return ops.narrow(order, 1, 0, k)


def _among_chunks(keys: Value, k: int) -> Value | None:
    rows, length = keys.shape
    width = _CHUNK if k <= _CHUNK else _CHUNK // 2
    if not assume_less(2 * k * width, length):
        is_short = assume_less(length, _MAX_RANKED + 1)
        return _ranked(keys, ops.iota(keys.shape, 1, DType.i32), k) if is_short else None
    count = ceil_divide(length, width)
    # The padding comes last, and so loses every tie.
    padded = ops.pad_end(keys, 1, count * width - length, keys.dtype.lowest)
    chunks = _among_chunks(
        ops.reduce(prims.reduce_max, ops.reshape(padded, (rows, count, width)), [2]), k
    )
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
