"""Bunch and Kaufman's factorization of a symmetric matrix, in LAPACK's packed form.

D has blocks of order 1 and 2. Both pivots of a larger block, a pair, are negative. The matrices of
a stack pair up differently, so the loops visit every row and idle at the second of a pair.
"""

import math

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library.loops import for_each
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.linalg import stacks
from pyxc.lower.aten.linalg.failures import check_info
from pyxc.lower.aten.linalg.stacks import (
    column,
    largest,
    row,
    row_numbers,
    sizes,
    stacked,
    swap_rows,
    transposed,
    unstacked,
)
from pyxc.lower.aten.registry import Out, aten, lowering

# This choice gives the least bound on how much the entries can grow.
_THRESHOLD = (1 + math.sqrt(17)) / 8


def _choose_pivot(a: Value, k: Value) -> tuple[Value, Value]:
    """The row to bring up, and whether it joins row `k` as a pair or takes its place."""
    rows, lead = row_numbers(a), prims.abs_(column(a, k))
    below = ops.where(rows > k, lead, 0)
    own, peak = row(lead, k), largest(below)
    rival = stacks.first_row_where(ops.equal(below, peak))
    entries, is_own = prims.abs_(transposed(stacks.take_rows(a, rival))), ops.equal(rows, rival)
    rivals_peak = largest(ops.where((rows >= k) & ~is_own, entries, 0))
    is_weak = own < _THRESHOLD * peak * ops.minimum(peak / rivals_peak, 1)
    is_rival_weak = largest(ops.where(is_own, entries, 0)) < _THRESHOLD * rivals_peak
    return ops.where(is_weak, rival, k), is_weak & is_rival_weak


def _divided_by_block(
    a: Value, k: Value, is_pair: Value, first: Value, second: Value
) -> tuple[Value, Value]:
    """The inverse of D's block at `k`, applied to two vectors, or to the first alone."""
    top, shared = row(column(a, k), k), row(column(a, k), k + 1)
    # Dividing by the shared entry first keeps the determinant in range.
    p, q = top / shared, row(column(a, k + 1), k + 1) / shared
    x, y, determinant = first / shared, second / shared, p * q - 1
    return (
        ops.where(is_pair, (q * x - y) / determinant, first / top),
        ops.where(is_pair, (p * y - x) / determinant, 0),
    )


def _with_block_rows(x: Value, k: Value, last: Value, first: Value, second: Value) -> Value:
    rows = row_numbers(x)
    return ops.where(ops.equal(rows, k), first, ops.where(ops.equal(rows, last), second, x))


@lowering(aten.linalg_ldl_factor_ex.default, probe_value="identity")
def ldl_factor_ex(out: Out, matrices: Value, hermitian: bool, check_errors: bool) -> list[Value]:
    def eliminate(k: Value, old: Value, pivots: Value, info: Value) -> tuple[Value, Value, Value]:
        a, rows, columns = stacks.symmetric(old), row_numbers(old), stacks.column_numbers(old)
        chosen, is_pair = _choose_pivot(a, k)
        last = ops.where(is_pair, k + 1, k)
        a = swap_rows(transposed(swap_rows(a, last, chosen)), last, chosen)

        first, second = column(a, k), ops.where(is_pair, column(a, k + 1), 0)
        x, y = map(transposed, _divided_by_block(a, k, is_pair, first, second))
        rest = stacks.difference(a, first * x + second * y, matrices.dtype)
        new = ops.where(rows > last, transposed(_with_block_rows(rest, k, last, x, y)), a)

        pivot, is_done = row(first, k), row(pivots, k) < 0
        has_failed = ~is_done & ~is_pair & ~(prims.abs_(pivot) > 0)
        code = ops.where(is_pair, -chosen - 1, chosen + 1)
        return (
            ops.where(is_done | has_failed | (columns < k), old, new),
            ops.where(is_done, pivots, _with_block_rows(pivots, k, last, code, code)),
            ops.where(has_failed & ops.equal(info, 0), k + 1, info),
        )

    a = stacked(matrices)
    batch, size, _ = sizes(a)
    pivots, info = (stacks.filled((batch, count, 1), 0, DType.i64) for count in (size, 1))
    a, pivots, info = for_each(size, eliminate, a, pivots, info)
    if check_errors:
        check_info(info, "torch.linalg.ldl_factor_ex")
    return unstacked(out, stacks.lower_triangle(a), pivots, info)


@lowering(aten.linalg_ldl_solve.default, probe_value=1)
def ldl_solve(out: Out, a: Value, pivots: Value, b: Value, hermitian: bool) -> list[Value]:
    if out.type.is_empty:
        return unstacked(out, None)
    a, pivots, b = (stacked(each, out.shape[:-2]) for each in (a, ops.unsqueeze(pivots, -1), b))
    size, rows = sizes(a)[1], row_numbers(a)
    message = f"ldl_solve: pivots must be between 1 and {size} in size, as ldl_factor returns them"
    is_inside = prims.abs_(pivots) <= stacks.number(size)
    check_all(ops.not_equal(pivots, 0) & is_inside, "RuntimeError", message)

    def block_at(k: Value) -> tuple[Value, Value, Value, Value]:
        """Whether a block starts here, whether it is a pair, its last row, and that row's swap."""
        paired = stacks.column_sums(ops.convert((rows < k) & (pivots < 0), DType.i64))
        pivot = row(pivots, k)
        last = ops.where(pivot < 0, k + 1, k)
        return ops.equal(paired & 1, 0), pivot < 0, last, prims.abs_(pivot) - 1

    def descend(k: Value, old: Value) -> Value:
        starts, is_pair, last, other = block_at(k)
        x = swap_rows(old, last, other)
        first, second = row(x, k), row(x, k + 1)
        known = column(a, k) * first + ops.where(is_pair, column(a, k + 1) * second, 0)
        solved = _divided_by_block(a, k, is_pair, first, second)
        x = _with_block_rows(ops.where(rows > last, x - known, x), k, last, *solved)
        return ops.where(starts, x, old)

    def ascend(k: Value, old: Value) -> Value:
        starts, _, last, other = block_at(k)
        first, second = (
            row(old, at) - stacks.column_sums(ops.where(rows > last, column(a, at) * old, 0))
            for at in (k, k + 1)
        )
        x = swap_rows(_with_block_rows(old, k, last, first, second), last, other)
        return ops.where(starts, x, old)

    return unstacked(out, *for_each(size, ascend, *for_each(size, descend, b), backward=True))
