"""QR factorization by Householder reflections, with LAPACK's signs and packed form."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.library.loops import for_each
from pyxc.lower.aten.linalg import stacks
from pyxc.lower.aten.linalg.stacks import adjoint, row_numbers, sizes, stacked, unstacked
from pyxc.lower.aten.registry import Out, aten, lowering


def factor(a: Value) -> list[Value]:
    """R with the reflections' vectors below its diagonal, and a column of their weights."""

    def clear_column(k: Value, a: Value, weights: Value) -> tuple[Value, Value]:
        rows, columns, lead = row_numbers(a), stacks.column_numbers(a), stacks.column(a, k)
        x = ops.where(rows >= k, lead, 0)
        # The diagonal of R is real, so an imaginary part there has to be cleared too.
        left = ops.where(rows > k, stacks.rough_size(x), prims.abs_(complexes.imag(x)))
        is_clear = ops.equal(stacks.largest(left), 0)
        scale = stacks.safe_scale(stacks.largest(stacks.rough_size(x)))
        x = complexes.scaled(x, scale)
        head = stacks.row(x, k)
        length = prims.sqrt(stacks.column_sums(complexes.squared_magnitude(x)))
        new_head = ops.where(complexes.real(head) < 0, length, -length)
        drop = head - ops.convert(new_head, a.dtype)
        weight, tail = ops.where(is_clear, 0, complexes.divided(-drop, new_head)), x / drop
        entry = ops.convert(new_head / scale, a.dtype)
        done = ops.where(rows > k, tail, ops.where(ops.equal(rows, k), entry, lead))
        new = ops.where(columns > k, _reflect(a, k, tail, complexes.conjugate(weight)), done)
        weights = ops.where(ops.equal(row_numbers(weights), k), weight, weights)
        return ops.where(is_clear | (columns < k), a, new), weights

    batch, steps = a.shape[0], stacks.shorter_side(a)
    return for_each(steps, clear_column, a, stacks.filled((batch, steps, 1), 0, a.dtype))


def _reflect(x: Value, k: Value, tail: Value, weight: Value) -> Value:
    """`x - weight * v @ v.H @ x`, where `v` is 1 at row `k`, `tail` below it and absent above."""
    rows = row_numbers(x)
    v = ops.where(rows > k, tail, 1)
    overlap = stacks.column_sums(ops.where(rows >= k, complexes.conjugate(v) * x, 0))
    return ops.where((rows < k) | ops.equal(weight, 0), x, x - v * (weight * overlap))


def times_q(packed: Value, weights: Value, x: Value, transpose: bool = False) -> Value:
    """`Q @ x`, or `Q.H @ x`."""

    weights = complexes.conjugate(weights) if transpose else weights

    def reflect(k: Value, x: Value) -> Value:
        return _reflect(x, k, stacks.column(packed, k), stacks.row(weights, k))

    return for_each(sizes(weights)[1], reflect, x, backward=not transpose)[0]


def columns_of_q(packed: Value, weights: Value, count: Dim) -> Value:
    batch, height, _ = sizes(packed)
    return times_q(packed, weights, stacks.identity(batch, height, count, packed.dtype))


@lowering(aten.geqrf.default)
def geqrf(out: Out, a: Value) -> list[Value]:
    return unstacked(out, *factor(stacked(a)))


@lowering(aten.linalg_qr.default)
def qr(out: Out, a: Value, mode: str) -> list[Value]:
    packed, weights = factor(stacked(a))
    count = packed.shape[1] if mode == "complete" else stacks.shorter_side(packed)
    q = None if mode == "r" else columns_of_q(packed, weights, count)
    return unstacked(out, q, stacks.upper_triangle(ops.narrow(packed, 1, 0, count)))


@lowering(aten.linalg_householder_product.default)
def householder_product(out: Out, packed: Value, weights: Value) -> list[Value]:
    packed, weights = stacked(packed), stacked(ops.unsqueeze(weights, -1))
    return unstacked(out, columns_of_q(packed, weights, sizes(packed)[2]))


@lowering(aten.ormqr.default)
def ormqr(
    out: Out, packed: Value, weights: Value, x: Value, left: bool, transpose: bool
) -> list[Value]:
    packed, weights = stacked(packed), stacked(ops.unsqueeze(weights, -1))
    x = times_q(packed, weights, adjoint(stacked(x), not left), transpose == left)
    return unstacked(out, adjoint(x, not left))
