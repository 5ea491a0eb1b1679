"""Stacks of matrices: every algorithm here works on `[batch, rows, columns]`, `f64` or `c128`.

Double precision keeps the rounding of a long loop out of a float32 result, and its squares in
range. A row, a column or one number per matrix keeps all three axes, so that it broadcasts.
"""

from collections.abc import Sequence

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.builder import trace
from pyxc.ir.dims import Dim, product, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.shape_env import in_order, prefer_static
from pyxc.ir.types import TensorType
from pyxc.lower.aten.registry import Out

EPSILON = 2.0**-52

# Each step of a loop passes over the whole matrix. Beyond this order that takes many seconds.
_MAX_ORDER = 1024


def stacked(x: Value, batch: Sequence[Dim] | None = None) -> Value:
    """The matrices of `x`, after its leading axes are broadcast to `batch`."""
    shape = (*(x.shape[:-2] if batch is None else batch), *x.shape[-2:])
    prefer_static(*shape)
    if all(surely_less(_MAX_ORDER, size) for size in shape[-2:]):
        raise Unsupported(f"compiled linear algebra is too slow beyond order {_MAX_ORDER}")
    wide = ops.convert(x, x.dtype.double if x.dtype.is_inexact else DType.i64)
    return ops.reshape(ops.broadcast_to(wide, shape), (product(shape[:-2]), *shape[-2:]))


def unstacked(out: Out, *results: Value | None) -> list[Value]:
    """The results in the types that PyTorch reported. None stands for one that was not wanted."""
    return [
        ops.full(type_, 0)
        if each is None or type_.is_empty
        else ops.reshape(ops.convert(each, type_.dtype), type_.shape)
        for each, type_ in zip(results, out.types, strict=True)
    ]


def sizes(x: Value) -> tuple[Dim, Dim, Dim]:
    batch, height, width = x.shape
    return batch, height, width


def shorter_side(x: Value) -> Dim:
    return in_order(*x.shape[-2:])[0]


def longer_side(x: Value) -> Value:
    """As an `f64` number."""
    return ops.maximum(*(ops.scalar(size, DType.f64) for size in x.shape[-2:]))


def number(size: Dim) -> Value:
    return ops.scalar(size, DType.i64)


def filled(shape: Sequence[Dim], fill: float, dtype: DType = DType.f64) -> Value:
    return ops.full(TensorType(dtype, tuple(shape)), fill)


def row_numbers(x: Value) -> Value:
    return ops.iota((1, x.shape[1], 1), 1)


def column_numbers(x: Value) -> Value:
    return ops.iota((1, 1, x.shape[2]), 2)


def on_diagonal(x: Value) -> Value:
    return ops.equal(row_numbers(x), column_numbers(x))


def identity(batch: Dim, height: Dim, width: Dim, dtype: DType) -> Value:
    ones = filled((batch, height, width), 1, dtype)
    return ops.where(on_diagonal(ones), ones, 0)


def lower_triangle(x: Value) -> Value:
    return ops.where(row_numbers(x) >= column_numbers(x), x, 0)


def upper_triangle(x: Value) -> Value:
    return ops.where(row_numbers(x) <= column_numbers(x), x, 0)


def symmetric(x: Value) -> Value:
    """The lower triangle, and its mirror image above the diagonal."""
    return ops.where(row_numbers(x) >= column_numbers(x), x, transposed(x))


def hermitian(x: Value) -> Value:
    """The same, with a conjugate mirror image and a real diagonal."""
    if not x.dtype.is_complex:
        return symmetric(x)
    below = ops.where(row_numbers(x) > column_numbers(x), complexes.imag(x), 0)
    return complexes.join(symmetric(complexes.real(x)), below - transposed(below))


def adjoint(x: Value, only_if: bool = True) -> Value:
    return complexes.conjugate(transposed(x)) if only_if else x


def rough_size(x: Value) -> Value:
    """`|re| + |im|`, by which LAPACK compares complex numbers."""
    size = prims.abs_(complexes.real(x))
    return size + prims.abs_(complexes.imag(x)) if x.dtype.is_complex else size


def transposed(x: Value, only_if: bool = True) -> Value:
    return ops.swap_axes(x) if only_if else x


def row(x: Value, k: Value) -> Value:
    zero = ops.scalar(0, DType.i64)
    return prims.read_box(x, zero, k, zero, shape=(x.shape[0], 1, x.shape[2]))


def column(x: Value, k: Value) -> Value:
    zero = ops.scalar(0, DType.i64)
    return prims.read_box(x, zero, zero, k, shape=(*x.shape[:2], 1))


def diagonal(x: Value) -> Value:
    """Each matrix's diagonal, as a column."""
    return row_sums(ops.where(on_diagonal(x), x, 0))


def take_rows(x: Value, numbers: Value) -> Value:
    """The rows that a column of numbers names, for each matrix or for all alike."""
    batch, height, _ = sizes(x)
    places = ops.iota((batch, 1, 1), 0) * number(height) + numbers
    return prims.gather(ops.flatten(x, 0, 2), ops.flatten(places, 1))


def swap_rows(x: Value, k: Value, other: Value) -> Value:
    rows = row_numbers(x)
    source = ops.where(ops.equal(rows, k), other, ops.where(ops.equal(rows, other), k, rows))
    return take_rows(x, source)


def row_sums(x: Value) -> Value:
    return ops.sum_(x, [2], keep=True)


def column_sums(x: Value) -> Value:
    return ops.sum_(x, [1], keep=True)


def largest(x: Value) -> Value:
    """The largest element of each matrix."""
    return ops.reduce(prims.reduce_max, x, [1, 2], keep=True)


def product_of(x: Value) -> Value:
    """The product of each matrix's elements, as a vector."""
    element = x.type.with_shape(())
    body = trace(prims.mul, element, element)
    return prims.reduce(x, ops.scalar(1, x.dtype), axes=(1, 2), body=body)


def first_row_where(holds: Value) -> Value:
    """For a column of flags, the number of the first that is set, or else their count."""
    numbers = ops.where(holds, row_numbers(holds), number(holds.shape[1]))
    return ops.reduce(prims.reduce_min, numbers, [1], keep=True)


def difference(x: Value, y: Value, source: DType) -> Value:
    """`x - y`, or 0 if only rounding is left: a singular matrix has to end in an exact 0.

    For `f64` data that drops just the extra digits of a fused multiply-add.
    """
    noise = EPSILON * (0.5 if source.part is DType.f64 else 256)
    return ops.where(rough_size(x - y) < noise * rough_size(x), 0, x - y)


def safe_scale(peak: Value) -> Value:
    """A power of two that brings numbers of about this size to where squares lose nothing."""
    one = filled(peak.shape, 1)
    return ops.where(peak > 2.0**300, 2.0**-700, ops.where(peak < 2.0**-300, 2.0**700, one))
