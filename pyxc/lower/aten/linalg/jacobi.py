"""Jacobi's methods for Hermitian eigenproblems and singular values.

Round `r` pairs row `i` with row `(r - i) mod n` and rotates all the pairs at once, so that a sweep
of `n` rounds meets every pair. Sweeps go on until one finds nothing to rotate.
"""

import math
from collections.abc import Callable, Sequence

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library.complexes import conjugate, divided, magnitude, real, scaled, squared_magnitude
from pyxc.ir.library.loops import loop_while
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.linalg import qr, stacks
from pyxc.lower.aten.linalg.stacks import (
    EPSILON,
    adjoint,
    row_numbers,
    sizes,
    take_rows,
    transposed,
)

# Convergence is quadratic, and about ten sweeps are usual.
_MAX_SWEEPS = 100

# Beyond this order the rotations take seconds, where LAPACK takes milliseconds.
_MAX_ORDER = 256

# Beside a matrix's largest entry, anything below this is not worth a rotation.
_NEGLIGIBLE = EPSILON * 2.0**-30


def eigen(a: Value) -> tuple[Value, Value]:
    """A column of a Hermitian matrix's eigenvalues in rising order, and its eigenvectors."""
    a, scale, peak = _normalized(a)

    def rotate(partners: Value, a: Value, basis: Value) -> tuple[Value, Value, Value]:
        is_partner = ops.equal(stacks.column_numbers(a), partners)
        own, shared = stacks.diagonal(real(a)), stacks.row_sums(ops.where(is_partner, a, 0))
        # Rounding leaves `a` not quite Hermitian, and both rows must agree on the angle.
        shared = _agreed(shared, partners)
        other = take_rows(own, partners)
        limit = ops.maximum(EPSILON * _geometric_mean(own, other), _NEGLIGIBLE * peak)
        is_due, turn = _rotation(partners, own, other, shared, magnitude(shared) > limit)
        return is_due, ops.where(is_partner & is_due, 0, turn(adjoint(turn(a)))), turn(basis)

    a, basis = _sweep("linalg.eigh", rotate, a, stacks.identity(*sizes(a), a.dtype))
    values = stacks.diagonal(real(a))
    order = _rising_order(values)
    return take_rows(values, order) / scale, scaled(adjoint(take_rows(basis, order)), _unit(scale))


def singular(a: Value, full: bool) -> tuple[Value, Value, Value]:
    """`U`, a column of the singular values in falling order, and `V.H`."""
    batch, height, width = sizes(a)
    if stacks.shorter_side(a) != width:
        right, values, left = singular(adjoint(a), full)
        return adjoint(left), values, adjoint(right)
    a, scale, peak = _normalized(a)
    tolerance = 2 * EPSILON * prims.sqrt(ops.scalar(height, DType.f64))

    def rotate(partners: Value, x: Value, basis: Value) -> tuple[Value, Value, Value]:
        own = stacks.row_sums(squared_magnitude(x))
        shared = stacks.row_sums(x * conjugate(take_rows(x, partners)))
        other, floor = take_rows(own, partners), _NEGLIGIBLE * peak
        # The order of a sum is not promised, and both rows must agree on the angle.
        shared = _agreed(shared, partners)
        limit = tolerance * _geometric_mean(own, other)
        matters = (magnitude(shared) > limit) & (ops.minimum(own, other) > floor * floor)
        is_due, turn = _rotation(partners, own, other, shared, matters)
        return is_due, turn(x), turn(basis)

    basis = stacks.identity(batch, width, width, a.dtype)
    x, basis = _sweep("linalg.svd", rotate, adjoint(a), basis)
    values = prims.sqrt(stacks.row_sums(squared_magnitude(x)))
    order = _rising_order(-values)
    # The rows of `x` are orthogonal now. QR normalizes them, and makes up for any that are zero.
    packed, weights = qr.factor(adjoint(take_rows(x, order)))
    left = qr.columns_of_q(packed, weights, height if full else width)
    signs = ops.where(stacks.diagonal(ops.narrow(real(packed), 1, 0, width)) < 0, -1, _unit(scale))
    right = scaled(take_rows(basis, order), signs)
    return scaled(left, _unit(scale)), take_rows(values, order) / scale, right


def _normalized(a: Value) -> tuple[Value, Value, Value]:
    """Scaled matrices, the scales, and their new peaks. One that is not finite gets a NaN scale."""
    peak = stacks.largest(stacks.rough_size(a))
    scale, is_finite = stacks.safe_scale(peak), peak < math.inf
    a = ops.where(is_finite, scaled(a, scale), 0)
    return a, ops.where(is_finite, scale, math.nan), peak * scale


def _unit(scale: Value) -> Value:
    """1, or NaN for a matrix that was not finite."""
    return ops.where(ops.is_nan(scale), scale, 1)


def _agreed(shared: Value, partners: Value) -> Value:
    return scaled(shared + conjugate(take_rows(shared, partners)), 0.5)


def _geometric_mean(x: Value, y: Value) -> Value:
    return prims.sqrt(prims.abs_(x)) * prims.sqrt(prims.abs_(y))


def _rotation(
    partners: Value, own: Value, other: Value, shared: Value, matters: Value
) -> tuple[Value, Callable[[Value], Value]]:
    """Which rows need a rotation, and a function that rotates them to zero each pair's entry."""
    rows = row_numbers(own)
    is_due = matters & ops.not_equal(rows, partners)
    gap = (other - own) * 0.5
    run = prims.abs_(gap) + prims.sqrt(gap * gap + squared_magnitude(shared))
    tangent = divided(shared, run)
    is_forward = (gap > 0) | (ops.equal(gap, 0) & (rows < partners))
    tangent = ops.where(is_due, ops.where(is_forward, tangent, -tangent), 0)
    cosine = 1 / prims.sqrt(1 + squared_magnitude(tangent))
    return is_due, lambda x: scaled(x - tangent * take_rows(x, partners), cosine)


def _sweep(caller: str, rotate: Callable[..., Sequence[Value]], *state: Value) -> list[Value]:
    """Runs rounds until `n` in a row rotate nothing. `rotate` also returns the rows it rotated."""
    _, order, _ = sizes(state[0])
    if order == 1 or state[0].type.is_empty:
        return list(state)
    if surely_less(_MAX_ORDER, order):
        raise Unsupported(f"Jacobi's method is too slow beyond order {_MAX_ORDER}")
    count = stacks.number(order)

    def is_unfinished(done: Value, idle: Value, *_: Value) -> Value:
        return (idle < count) & (done < _MAX_SWEEPS * count)

    def one_round(done: Value, idle: Value, *current: Value) -> list[Value]:
        partners = done - done / count * count - row_numbers(current[0])
        turned, *new = rotate(ops.where(partners < 0, partners + count, partners), *current)
        return [done + 1, ops.where(ops.any_(turned, range(3)), 0, idle + 1), *new]

    zero = ops.scalar(0, DType.i64)
    _, idle, *final = loop_while(is_unfinished, one_round, zero, zero, *state)
    check_all(idle >= count, "LinAlgError", f"{caller}: the algorithm failed to converge")
    return final


def _rising_order(values: Value) -> Value:
    """The row numbers that sort a column. Counting costs no more than one round of rotations."""
    rows, others = row_numbers(values), transposed(values)
    columns = transposed(rows)
    comes_after = (values > others) | (ops.equal(values, others) & (rows > columns))
    ranks = stacks.row_sums(ops.convert(comes_after, DType.i64))
    return stacks.row_sums(ops.where(ops.equal(transposed(ranks), rows), columns, 0))
