"""Triangular systems, by substitution."""

from pyxc.ir import ops
from pyxc.ir.graph import Value
from pyxc.ir.library.loops import for_each
from pyxc.lower.aten.linalg.stacks import (
    column,
    row,
    row_numbers,
    sizes,
    stacked,
    transposed,
    unstacked,
)
from pyxc.lower.aten.registry import Out, aten, lowering


def substitute(a: Value, b: Value, *, upper: bool, unit: bool = False) -> Value:
    """Solves `a @ x = b`. It reads one triangle of `a`, and with `unit` not its diagonal."""

    def eliminate(k: Value, x: Value) -> Value:
        rows, weights = row_numbers(x), column(a, k)
        solved = row(x, k) if unit else row(x, k) / row(weights, k)
        is_open = rows < k if upper else rows > k
        return ops.where(ops.equal(rows, k), solved, ops.where(is_open, x - weights * solved, x))

    return for_each(sizes(a)[1], eliminate, b, backward=upper)[0]


@lowering(aten.linalg_solve_triangular.default)
def solve_triangular(
    out: Out, a: Value, b: Value, upper: bool, left: bool, unit: bool
) -> list[Value]:
    a, b = (transposed(stacked(each, out.shape[:-2]), not left) for each in (a, b))
    return unstacked(out, transposed(substitute(a, b, upper=upper == left, unit=unit), not left))


@lowering(aten.triangular_solve.default)
def triangular_solve(
    out: Out, b: Value, a: Value, upper: bool, transpose: bool, unit: bool
) -> list[Value]:
    a, b = (stacked(each, out.shape[:-2]) for each in (a, b))
    x = substitute(transposed(a, transpose), b, upper=upper != transpose, unit=unit)
    return unstacked(out, x, a)
