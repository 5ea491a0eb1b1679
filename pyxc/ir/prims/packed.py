"""The matmul of weights that are packed into words, as an exported module stores them.

A matrix `[n, k]` becomes `i32[panels, words, 16]`. A panel is 16 rows, and a word holds as many of
a row's neighbouring elements as fit. So one step along `k` reads one cache line, and gives each
lane the bytes that an integer dot product takes. The layout is the same for every machine.
"""

from typing import Literal, NamedTuple

import numpy as np

from pyxc.ir.dtypes import Array, DType
from pyxc.ir.primitive import primitive, require
from pyxc.ir.types import TensorType

PANEL = 16


class Format(NamedTuple):
    """`places` has the lowest bit of each element of a word."""

    dtype: DType
    bits: int
    places: tuple[int, ...]


FORMATS = {
    "f32": Format(DType.f32, 32, (0,)),
    "f16": Format(DType.f16, 16, (0, 16)),
    "bf16": Format(DType.bf16, 16, (0, 16)),
    "i8": Format(DType.i8, 8, (0, 8, 16, 24)),
    # The low halves of the bytes come first, so that one mask gives four neighbours.
    "i4": Format(DType.i8, 4, (0, 8, 16, 24, 4, 12, 20, 28)),
}


def _rows(panels: Array) -> Array:
    return np.moveaxis(panels, 2, 1).reshape(len(panels) * PANEL, -1)


def _packed_matmul(
    x: Array, words: Array, scales: Array | None = None, *, format: str, columns: int
) -> Array:
    dtype, bits, places = FORMATS[format]
    fields = _rows(words)[..., None] << (32 - bits - np.array(places, np.int32)) >> (32 - bits)
    weights = fields.astype(f"i{dtype.bits // 8}").view(dtype.numpy).reshape(len(fields), -1)
    wide = np.int32 if x.dtype.kind == "u" and scales is None else np.float32
    weights = weights.astype(wide)
    if scales is not None:
        weights *= _rows(scales).astype(wide).repeat(x.shape[1] // scales.shape[1], 1)
    products: Array = x.astype(wide) @ weights[:columns].T
    return products.reshape(-1)


@primitive(_packed_matmul)
def packed_matmul(
    x: TensorType,
    words: TensorType,
    scales: TensorType | None = None,
    *,
    format: Literal["f32", "f16", "bf16", "i8", "i4"],
    columns: int,
) -> TensorType:
    """`[m, k]` times the transpose of the first `columns` rows of packed weights, flattened.

    Integer weights may have `scales`, `[panels, groups, 16]`, for equal groups of words. `x` is
    `f32`, or `u8` for integer weights, or `bf16` for those of `bf16`. The result is `f32`, or
    `i32` for `u8` with no scales.
    """
    is_integer, count = FORMATS[format].dtype is DType.i8, len(FORMATS[format].places)
    narrow = DType.u8 if is_integer else DType.bf16 if format == "bf16" else DType.f32
    require(x.dtype in (DType.f32, narrow), f"cannot multiply {x.dtype} by {format}")
    require(x.rank == 2 and words.rank == 3, "operands must be [m, k] and [panels, words, 16]")
    panels, length = -(-columns // PANEL), words.shape[1]
    expected = TensorType(DType.i32, (panels, length, PANEL))
    require(words == expected and words.is_static and not words.is_empty, f"needs {expected}")
    require(x.shape[1] == length * count, f"cannot contract {x.shape[1]} with {length * count}")
    if scales is not None:
        require(is_integer and scales.dtype.is_float, "only integer weights take scales, of floats")
        fits = scales.rank == 3 and scales.is_static and scales.shape[::2] == (panels, PANEL)
        is_even = (
            fits and not scales.is_empty and length // scales.shape[1] * scales.shape[1] == length
        )
        require(is_even, f"the scales must be [{panels}, groups, 16], for groups of whole words")
    is_exact = x.dtype is DType.u8 and scales is None
    return TensorType(DType.i32 if is_exact else DType.f32, (x.shape[0] * columns,))
