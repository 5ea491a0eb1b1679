"""Finds a row's few largest elements, or the one of a given rank, without sorting the row.

Each function gives the places that a stable sort would, or None where that sort is the better way.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import floats, top_k
from pyxc.ir.library.counting import repeat
from pyxc.ir.prims.ordering import MAX_TOP_K
from pyxc.ir.shape_env import assume_less

# A bisection is a loop of kernels, which a shorter row does not repay.
_MIN_BISECTED_LENGTH = 1 << 16


def top_places(x: Value, k: Dim, largest: bool) -> Value | None:
    """The places of the `k` largest or smallest elements along the last axis, in order."""
    if not isinstance(k, int) or k == 0 or x.type.is_empty:
        return None
    keys = ops.flatten(_keys(x), 0, x.rank - 1)
    if keys.dtype.bits < DType.i32.bits:
        keys = ops.convert(keys, DType.i32)
    keys = keys if largest else ~keys
    is_narrow = keys.dtype is DType.i32 and assume_less(keys.shape[1], int(DType.i32.highest))
    places = prims.top_k(keys, count=k) if is_narrow and k <= MAX_TOP_K else top_k.top_k(keys, k)
    return ops.reshape(places, (*x.shape[:-1], k))


def place_of_rank(x: Value, axis: int, rank: Value) -> Value | None:
    """The place of the element with `rank` others before it. `rank` has size 1 along the axis.

    Its key is the largest that at most `rank` keys are below, and is found one bit at a time.
    """
    if x.type.is_empty or not assume_less(_MIN_BISECTED_LENGTH, x.shape[axis]):
        return None

    def count(mask: Value) -> Value:
        return ops.sum_(ops.convert(mask, DType.i64), [axis], keep=True)

    def settle_bit(number: Value, key: Value, keys: Value, rank: Value) -> list[Value]:
        bit = ops.scalar(1, key.dtype) << ops.convert(key.dtype.bits - 1 - number, key.dtype)
        return [ops.where(count(keys < (key ^ bit)) <= rank, key ^ bit, key)]

    keys = _keys(x)
    lowest = ops.broadcast_to(ops.scalar(keys.dtype.lowest, keys.dtype), rank.shape)
    (key,) = repeat(keys.dtype.bits, settle_bit, [lowest], [keys, rank])
    is_short = assume_less(x.shape[axis], int(DType.i32.highest))
    matches = ops.convert(ops.equal(keys, key), DType.i32 if is_short else DType.i64)
    matches_so_far = ops.convert(prims.cumsum(matches, axis=axis), DType.i64)
    return count(matches_so_far <= rank - count(keys < key))


def _keys(x: Value) -> Value:
    """Signed integers in the same order, with NaN above all and the two zeros equal."""
    if not x.dtype.is_float:
        return x if x.dtype is DType.i64 else ops.convert(x, DType.i32)
    bits = floats.bits_of(x)
    size = bits & bits.dtype.highest
    return ops.where(ops.is_nan(x), bits.dtype.highest, ops.where(bits < 0, -size, size))
