"""LU factorization with LAPACK's pivots, and the solves and determinants that use it."""

from typing import NamedTuple

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.library.loops import for_each
from pyxc.lower.aten.axes import conformed
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.linalg import stacks
from pyxc.lower.aten.linalg.failures import check_info
from pyxc.lower.aten.linalg.stacks import row_numbers, sizes, stacked, transposed, unstacked
from pyxc.lower.aten.linalg.triangular import substitute
from pyxc.lower.aten.registry import Out, aten, lowering


class Factors(NamedTuple):
    """Row `i` of `L @ U` is row `order[i]` of the matrix. `pivots` and `info` count from 1."""

    packed: Value
    pivots: Value
    info: Value
    order: Value


def _factor(matrices: Value) -> Factors:
    def eliminate(k: Value, a: Value, pivots: Value, info: Value, order: Value) -> Factors:
        size = stacks.rough_size(stacks.column(a, k))
        peak = stacks.largest(ops.where((row_numbers(a) < k) | ops.is_nan(size), 0, size))
        # As in LAPACK's search, a NaN is the pivot only if it comes first.
        wins = ops.equal(size, peak) | (ops.is_nan(size) & ops.equal(row_numbers(a), k))
        chosen = stacks.first_row_where(wins & (row_numbers(a) >= k))
        a = stacks.swap_rows(a, k, chosen)

        rows, columns, lead = row_numbers(a), stacks.column_numbers(a), stacks.column(a, k)
        pivot = stacks.row(lead, k)
        is_zero = ops.equal(pivot, 0)
        ratios = lead / ops.where(is_zero, 1, pivot)
        rest = stacks.difference(a, ratios * stacks.row(a, k), matrices.dtype)
        return Factors(
            ops.where((rows > k) & (columns >= k), ops.where(columns > k, rest, ratios), a),
            ops.where(ops.equal(row_numbers(pivots), k), chosen + 1, pivots),
            ops.where(ops.equal(info, 0) & is_zero, k + 1, info),
            stacks.swap_rows(order, k, chosen),
        )

    a = stacked(matrices)
    batch, height, _ = sizes(a)
    steps = stacks.shorter_side(a)
    pivots, info = (stacks.filled((batch, count, 1), 0, DType.i64) for count in (steps, 1))
    return Factors(*for_each(steps, eliminate, a, pivots, info, ops.iota((batch, height, 1), 1)))


def _order_of(pivots: Value, height: Dim, caller: str) -> Value:
    """Where the rows stand after the swaps that a stack of pivots, as columns, describes."""
    message = f"{caller}: pivots must be between 1 and {height}, as lu_factor returns them"
    check_all((pivots >= 1) & (pivots <= stacks.number(height)), "RuntimeError", message)
    batch, steps, _ = sizes(pivots)
    start = ops.iota((batch, height, 1), 1)
    return for_each(steps, lambda k, x: stacks.swap_rows(x, k, stacks.row(pivots, k) - 1), start)[0]


def _permutation(order: Value) -> Value:
    """The `P` of `P @ L @ U`, as flags."""
    return ops.equal(row_numbers(order), transposed(order))


def _triangles(packed: Value) -> tuple[Value, Value]:
    count = stacks.shorter_side(packed)
    left, top = ops.narrow(packed, 2, 0, count), ops.narrow(packed, 1, 0, count)
    lower = ops.where(stacks.on_diagonal(left), 1, stacks.lower_triangle(left))
    return lower, stacks.upper_triangle(top)


def _solve(packed: Value, order: Value, b: Value, left: bool, adjoint: bool = False) -> Value:
    b, packed = transposed(b, not left), complexes.conjugate(packed) if adjoint else packed
    if left != adjoint:
        halfway = substitute(packed, stacks.take_rows(b, order), upper=False, unit=True)
        x = substitute(packed, halfway, upper=True)
    else:
        halfway = substitute(transposed(packed), b, upper=False)
        x = substitute(transposed(packed), halfway, upper=True, unit=True)
        places = ops.where(_permutation(order), transposed(row_numbers(order)), 0)
        x = stacks.take_rows(x, stacks.row_sums(places))
    return transposed(x, not left)


@lowering(aten.linalg_lu_factor_ex.default, probe_value="identity")
def lu_factor_ex(out: Out, a: Value, pivot: bool, check_errors: bool) -> list[Value]:
    packed, pivots, info, _ = _factor(a)
    if check_errors:
        check_info(info, "torch.linalg.lu_factor_ex")
    return unstacked(out, packed, pivots, info)


@lowering(aten.linalg_lu.default)
def lu(out: Out, a: Value, pivot: bool) -> list[Value]:
    factors = _factor(a)
    return unstacked(out, _permutation(factors.order), *_triangles(factors.packed))


@lowering(aten.lu_unpack.default, probe_value=1)
def lu_unpack(
    out: Out, packed: Value, pivots: Value, wants_data: bool, wants_pivots: bool
) -> list[Value]:
    triangles = _triangles(stacked(packed)) if wants_data else (None, None)
    if not wants_pivots:
        return unstacked(out, None, *triangles)
    pivots = conformed(pivots, shape := (*packed.shape[:-2], stacks.shorter_side(packed)))
    if pivots.shape != shape:
        raise Unsupported("its pivots do not have the shape that lu_factor gives them")
    order = _order_of(stacked(ops.unsqueeze(pivots, -1)), sizes(stacked(packed))[1], "lu_unpack")
    return unstacked(out, _permutation(order), *triangles)


@lowering(aten.linalg_lu_solve.default, probe_value=1)
def lu_solve(
    out: Out, packed: Value, pivots: Value, b: Value, left: bool, adjoint: bool
) -> list[Value]:
    if out.type.is_empty:
        return unstacked(out, None)
    operands = packed, ops.unsqueeze(pivots, -1), b
    packed, pivots, b = (stacked(each, out.shape[:-2]) for each in operands)
    order = _order_of(pivots, sizes(packed)[1], "lu_solve")
    return unstacked(out, _solve(packed, order, b, left, adjoint))


@lowering(aten._linalg_solve_ex.default, probe_value="identity")
def solve_ex(out: Out, a: Value, b: Value, left: bool, check_errors: bool) -> list[Value]:
    packed, pivots, info, order = _factor(a)
    if check_errors:
        check_info(info, "torch.linalg.solve_ex")
    is_vector = len(out.shape) < a.rank
    b = conformed(b, (*b.shape[:-1], out.shape[-1])) if is_vector else b
    batch = out.shape[:-1] if is_vector else out.shape[:-2]

    def spread(x: Value) -> Value:
        return stacked(ops.reshape(x, (*a.shape[:-2], *x.shape[1:])), batch)

    b = stacked(ops.unsqueeze(b, -1) if is_vector else b, batch)
    return unstacked(out, _solve(spread(packed), spread(order), b, left), packed, pivots, info)


@lowering(aten.linalg_inv_ex.default, probe_value="identity")
def inv_ex(out: Out, a: Value, check_errors: bool) -> list[Value]:
    packed, _, info, order = _factor(a)
    if check_errors:
        check_info(info, "linalg.inv_ex")
    identity = stacks.identity(*sizes(packed), packed.dtype)
    return unstacked(out, _solve(packed, order, identity, left=True), info)


def _signed_diagonal(factors: Factors) -> Value:
    """U's diagonal, negated wherever rows were swapped. Its product is the determinant."""
    entries = stacks.diagonal(factors.packed)
    return ops.where(ops.equal(factors.pivots, row_numbers(entries) + 1), entries, -entries)


@lowering(aten._linalg_det.default)
def det(out: Out, a: Value) -> list[Value]:
    factors = _factor(a)
    return unstacked(out, stacks.product_of(_signed_diagonal(factors)), *factors[:2])


@lowering(aten._linalg_slogdet.default)
def slogdet(out: Out, a: Value) -> list[Value]:
    factors = _factor(a)
    entries = _signed_diagonal(factors)
    if entries.dtype.is_complex:
        signs = complexes.direction(entries)
    else:
        signs = ops.convert(entries > 0, DType.f64) - ops.convert(entries < 0, DType.f64)
    logarithm = stacks.column_sums(prims.log(complexes.magnitude(entries)))
    return unstacked(out, stacks.product_of(signs), logarithm, *factors[:2])
