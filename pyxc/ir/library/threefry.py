"""Random numbers as integer arithmetic, so that every mode and target draws the same bits.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., "Parallel Random Numbers: As Easy as
1, 2, 3", 2011). Its key is the seed, and its counter is an element's index and the call's offset.
"""

import math

import numpy as np

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import product, surely_less
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Value
from pyxc.ir.types import Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_WORD = 0xFFFFFFFF
_WORDS_IN_CACHE = 1 << 15


def threefry(key: tuple[Value, Value], counter: tuple[Value, Value]) -> tuple[Value, Value]:
    """Two random i32 words for each counter."""
    schedule = (*key, key[0] ^ key[1] ^ _KEY_PARITY)
    x, y = counter[0] + schedule[0], counter[1] + schedule[1]
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        x, y = x + schedule[block % 3], y + schedule[(block + 1) % 3] + block
    return x, y


def stream(seed: Value, offset: Value) -> list[Value]:
    """The i32 words that all of one call's numbers share: the key, and the counter's second."""
    return [ops.convert(x, DType.i32) for x in (seed, (seed >> 32) ^ (offset >> 32), offset)]


def words(shape: Shape, seed: Value, offset: Value) -> tuple[Value, Value]:
    """Two random i32 words for each element. `seed` and `offset` are i64 scalars."""
    count = product(shape)
    if surely_less(2**32, count):
        raise Unsupported("one call draws at most 2**32 random numbers")
    low, high, call = stream(seed, offset)
    x, y = threefry((low, high), (prims.iota(size=count, dtype=DType.i32), call))
    return ops.reshape(x, shape), ops.reshape(y, shape)


def first_words(count: int, seed: int, offset: int) -> Array:
    """The first of `words`, unsigned, straight from numpy: many times faster than the evaluator."""
    key = [seed & _WORD, (seed >> 32 ^ offset >> 32) & _WORD]
    schedule = [*key, key[0] ^ key[1] ^ _KEY_PARITY]
    result = np.arange(count, dtype=np.uint32)
    for start in range(0, count, _WORDS_IN_CACHE):
        x = result[start : start + _WORDS_IN_CACHE]
        x += schedule[0]
        y, high = np.full_like(x, (offset + schedule[1]) & _WORD), np.empty_like(x)
        for block in range(1, 6):
            for rotation in _ROTATIONS[(block - 1) % 2]:
                x += y
                np.right_shift(y, 32 - rotation, out=high)
                y <<= rotation
                y |= high
                y ^= x
            x += schedule[block % 3]
            y += (schedule[(block + 1) % 3] + block) & _WORD
    return result


def kept(count: int, chance: float, seed: int, offset: int) -> Array:
    """Dropout's mask, from `first_words`."""
    return first_words(count, seed, offset) >> 8 >= math.ceil(np.float32(chance) * 2**24)


def bits64(shape: Shape, seed: Value, offset: Value) -> Value:
    high, low = (ops.convert(word, DType.i64) for word in words(shape, seed, offset))
    return (high << 32) | (low & 0xFFFFFFFF)


def uniform(shape: Shape, dtype: DType, seed: Value, offset: Value) -> Value:
    """Numbers in [0, 1) that `dtype` holds exactly, so that rounding never gives 1."""
    bits = bits64(shape, seed, offset) if dtype is DType.f64 else words(shape, seed, offset)[0]
    return ops.convert(fraction(bits, dtype.significand_bits), dtype)


def normal(shape: Shape, dtype: DType, seed: Value, offset: Value) -> Value:
    """Standard normal numbers in f32 or f64, by the Box-Muller transform."""
    first, second = words(shape, seed, offset)
    if dtype is DType.f64:
        first, second = (ops.convert(word, DType.i64) << 32 for word in (first, second))
    precision = dtype.significand_bits
    radius = prims.sqrt(-2 * prims.log(1 - fraction(first, precision)))
    return radius * prims.cos(math.tau * fraction(second, precision))


def fraction(bits: Value, precision: int) -> Value:
    """The first bits of each word, as a number in [0, 1)."""
    dtype = DType.f64 if bits.dtype is DType.i64 else DType.f32
    return ops.convert(bits >> (bits.dtype.bits - precision), dtype) * 2.0**-precision
