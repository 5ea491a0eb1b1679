"""The Fourier transform of an axis whose length is symbolic, and so has no known factors.

Bluestein's method turns it into a convolution whose length is a power of two. No dimension can be
that power, so the tensors have room for four times the length, and loops use the first part.
"""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.library.loops import loop_while


def transform_rows(rows: Value) -> Value:
    count, size = rows.shape
    length, one = ops.scalar(size, DType.i64), ops.scalar(1, DType.i64)
    (padded,) = loop_while(lambda power: power < 2 * length - 1, lambda power: 2 * power, one)
    places = ops.iota([4 * size, 1], 0)
    distance = ops.minimum(places, prims.abs_(padded - places))
    chirp = _roots(distance * distance, 2 * length)
    taps = ops.where(distance < length, complexes.conjugate(chirp), 0)
    signals = ops.pad_end(ops.swap_axes(rows), 0, 3 * size) * chirp
    roots = _roots(ops.flatten(places), padded)
    spectra = _transform_columns(ops.concatenate([signals, taps], 1), padded, roots)
    filtered = ops.narrow(spectra, 1, 0, count) * ops.narrow(spectra, 1, count, 1)
    sums = complexes.conjugate(_transform_columns(complexes.conjugate(filtered), padded, roots))
    convolved = complexes.divided(sums, ops.convert(padded, DType.f64))
    return ops.swap_axes(ops.narrow(convolved * chirp, 0, 0, size))


def _transform_columns(columns: Value, length: Value, roots: Value) -> Value:
    """Stockham's passes over the first `length` rows, a power of two. Each doubles `span`."""

    def merge(span: Value, x: Value) -> tuple[Value, Value]:
        places = ops.iota(x.shape[:1], 0) & (length - 1)
        within, turn = places & (span - 1), places & (2 * span - 1)
        source = (places - turn) / 2 + within
        twiddles = ops.unsqueeze(prims.gather(roots, turn * (length / (2 * span))), 1)
        return 2 * span, prims.gather(x, source) + twiddles * prims.gather(x, source + length / 2)

    return loop_while(lambda span, _: span < length, merge, ops.scalar(1, DType.i64), columns)[1]


def _roots(exponents: Value, order: Value) -> Value:
    """`exp(-2 pi i k / order)` for each exponent `k`."""
    rest = ops.convert(ops.elementwise("rem", exponents, order), DType.f64)
    angles = rest / ops.convert(order, DType.f64) * (-2 * math.pi)
    return complexes.join(prims.cos(angles), prims.sin(angles))
