"""Packs and unpacks the weights of `packed_matmul`, in other primitives."""

import functools
import operator

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, ceil_divide
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.prims.packed import FORMATS, PANEL


def to_panels(rows: Value) -> Value:
    """`[n, k]` as `[panels, k, 16]`."""
    count = ceil_divide(rows.shape[0], PANEL)
    padded = ops.pad_end(rows, 0, count * PANEL - rows.shape[0])
    return ops.swap_axes(ops.reshape(padded, (count, PANEL, rows.shape[1])))


def from_panels(panels: Value, count: Dim) -> Value:
    return ops.narrow(ops.flatten(ops.swap_axes(panels), 0, 2), 0, 0, count)


def gather_from_panels(panels: Value, rows: Value) -> Value:
    """Those rows of the matrix, which must be in range."""
    rows, length = ops.unsqueeze(ops.convert(rows, DType.i64), -1), panels.shape[1]
    first = (rows >> 4) * ops.scalar(length * PANEL, DType.i64) + (rows & PANEL - 1)
    return prims.gather(ops.flatten(panels), first + ops.iota((length,), 0) * PANEL)


def to_words(weights: Value, format: str) -> Value:
    """Each row of a matrix as words. Its length must be a multiple of their number of elements."""
    dtype, bits, places = FORMATS[format]
    if dtype.is_float:
        weights = prims.bitcast(weights, dtype=DType.i32 if bits == 32 else DType.i16)
    if bits == 32:
        return weights
    shape = (weights.shape[0], weights.shape[1] // len(places))
    split = ops.reshape(weights, (*shape, len(places)))
    fields = (
        (ops.convert(ops.reshape(ops.narrow(split, 2, at, 1), shape), DType.i32) & (1 << bits) - 1)
        << place
        for at, place in enumerate(places)
    )
    return functools.reduce(operator.or_, fields)


def from_words(words: Value, format: str) -> Value:
    """The elements of the words along the last axis."""
    dtype, bits, places = FORMATS[format]
    if bits == 32:
        return prims.bitcast(words, dtype=dtype)
    shape = (*words.shape, len(places))
    at = ops.iota(shape, -1, DType.i32)
    place = at * bits if bits > 4 else (at & 3) * 8 + (at & 4)
    half = 1 << bits - 1
    fields = (((ops.unsqueeze(words, -1) >> place) & 2 * half - 1) ^ half) - half
    elements = ops.convert(fields, DType.i16 if dtype.is_half else dtype)
    return ops.flatten(
        prims.bitcast(elements, dtype=dtype) if dtype.is_half else elements, words.rank - 1
    )
