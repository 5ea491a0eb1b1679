"""Fourier transforms of any length, as a few matmuls in double precision."""

import math
from collections.abc import Sequence

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import Array, DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.shape_env import prefer_static
from pyxc.lower.aten import symbolic_fourier
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.registry import Out, aten, holds_for_complex, lowering

# A length up to this is one matmul with the DFT matrix.
_MAX_RADIX = 32
# So is a prime up to this. For a larger one, three transforms of a power of two cost less.
_MAX_PRIME = 256
_MAX_TABLE_LENGTH = 1024


def _root_table(exponents: Array, order: int) -> Value:
    """`exp(-2 pi i k / order)` for each exponent `k`, exact at the quarter turns."""
    quarters, rest = np.divmod(4 * exponents, order)
    turned = np.array([1, -1j, -1, 1j])[quarters % 4] * np.exp(-0.5j * math.pi * rest / order)
    return prims.constant(value=turned)


def _roots(exponents: Value, order: int) -> Value:
    """Twiddle factors at run time, from two short tables, since a long one would bloat the IR."""
    exponents = prims.rem(exponents, ops.full(exponents.type, order))
    if order <= _MAX_TABLE_LENGTH:
        return prims.gather(_root_table(np.arange(order), order), exponents)
    step = math.isqrt(order)
    coarse, fine = (_root_table(k, order) for k in (np.arange(0, order, step), np.arange(step)))
    steps = exponents / step
    return prims.gather(coarse, steps) * prims.gather(fine, exponents - steps * step)


def _root_grid(rows: int, columns: int, order: int) -> Value:
    return _roots(ops.iota([rows, columns], 0) * ops.iota([rows, columns], 1), order)


def _radix(length: int) -> int:
    """The largest factor that one matmul can handle, or failing that the smallest factor."""
    short = (size for size in range(_MAX_RADIX, 1, -1) if length % size == 0)
    least = (size for size in range(2, math.isqrt(length) + 1) if length % size == 0)
    return next(short, None) or next(least, length)


def _transform_rows(rows: Value) -> Value:
    """The forward transform of each row of a matrix, by Cooley and Tukey's splitting."""
    count, length = rows.shape
    if not isinstance(length, int):
        prefer_static(length)
        return symbolic_fourier.transform_rows(rows)
    if length == 1:
        return rows
    radix = _radix(length)
    if radix == length:
        if length > _MAX_PRIME:
            return _transform_by_convolution(rows, length)
        return prims.matmul(rows, _root_grid(length, length, length))
    rest = length // radix
    grid = ops.reshape(rows, (count, radix, rest))
    grid = _transform(grid, 1) * _root_grid(radix, rest, length)
    return ops.reshape(ops.swap_axes(_transform(grid, 2)), rows.shape)


def _transform_by_convolution(rows: Value, length: int) -> Value:
    """Bluestein's method: between two chirps, the transform is a convolution with a third."""
    padded = 1 << (2 * length - 2).bit_length()
    places = ops.iota([1, padded], 1)
    distance = ops.minimum(places, padded - places)
    chirp = _roots(distance * distance, 2 * length)
    taps = ops.where(distance < length, complexes.conjugate(chirp), 0)
    spectrum = _transform_rows(ops.pad_end(rows, 1, padded - length) * chirp) * _transform_rows(
        taps
    )
    convolved = complexes.divided(_transform(spectrum, 1, forward=False), padded)
    return ops.narrow(convolved * chirp, 1, 0, length)


def _transform(z: Value, axis: int, forward: bool = True) -> Value:
    if not forward:
        return complexes.conjugate(_transform(complexes.conjugate(z), axis))
    moved = ops.move_axis(z, axis, -1)
    rows = _transform_rows(ops.flatten(moved, 0, z.rank - 1))
    return ops.move_axis(ops.reshape(rows, moved.shape), -1, axis)


def _transform_all(z: Value, axes: Sequence[int], forward: bool) -> Value:
    for axis in axes:
        z = _transform(z, axis, forward)
    return z


def _normalized(out: Out, z: Value, lengths: Sequence[Dim], normalization: int) -> Value:
    """ATen's modes 0, 1 and 2 divide by nothing, by the size's square root, and by the size."""
    size = ops.scalar(product(lengths), DType.f64)
    if normalization:
        z = complexes.divided(z, prims.sqrt(size) if normalization == 1 else size)
    return cast(z, out.dtype)


holds_for_complex(aten._fft_c2c.default, aten._fft_r2c.default, aten._fft_c2r.default)


@lowering(aten._fft_c2c.default)
def complex_to_complex(
    out: Out, z: Value, axes: Sequence[int], normalization: int, forward: bool
) -> Value:
    spectrum = _transform_all(cast(z, DType.c128), axes, forward)
    return _normalized(out, spectrum, [z.shape[axis] for axis in axes], normalization)


@lowering(aten._fft_r2c.default)
def real_to_complex(
    out: Out, x: Value, axes: Sequence[int], normalization: int, one_sided: bool
) -> Value:
    *others, last = axes
    half = ops.narrow(_transform(cast(x, DType.c128), last), last, 0, out.shape[last])
    spectrum = _transform_all(half, others, forward=True)
    return _normalized(out, spectrum, [x.shape[axis] for axis in axes], normalization)


@lowering(aten._fft_c2r.default)
def complex_to_real(
    out: Out, z: Value, axes: Sequence[int], normalization: int, length: Dim
) -> Value:
    *others, last = axes
    half = _transform_all(cast(z, DType.c128), others, forward=False)
    half = ops.pad_end(half, last, length // 2 + 1 - half.shape[last])
    # Each frequency but 0 and the highest stands for its mirror image too.
    places = ops.iota(half.shape, last)
    half = ops.where((places > 0) & (2 * places < cast(length, DType.i64)), half + half, half)
    whole = ops.pad_end(half, last, length - half.shape[last])
    signal = complexes.real(_transform(whole, last, forward=False))
    return _normalized(out, signal, [out.shape[axis] for axis in axes], normalization)
