"""Cholesky's factorization, and the solves that use it."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.library.loops import for_each
from pyxc.lower.aten.linalg import stacks
from pyxc.lower.aten.linalg.failures import check_info
from pyxc.lower.aten.linalg.stacks import adjoint, sizes, stacked, unstacked
from pyxc.lower.aten.linalg.triangular import substitute
from pyxc.lower.aten.registry import Out, aten, holds_for_complex, lowering


def _factor(matrices: Value, upper: bool) -> tuple[Value, Value]:
    """The factor, and the order of the first minor that is not positive-definite, or 0."""

    def eliminate(k: Value, a: Value, info: Value) -> tuple[Value, Value]:
        rows, columns, lead = stacks.row_numbers(a), stacks.column_numbers(a), stacks.column(a, k)
        pivot = complexes.real(stacks.row(lead, k))
        info = ops.where(ops.equal(info, 0) & ~(pivot > 0), k + 1, info)
        root = prims.sqrt(pivot)
        done = ops.where(
            ops.equal(rows, k), ops.convert(root, a.dtype), complexes.divided(lead, root)
        )
        rest = stacks.difference(a, lead * adjoint(complexes.divided(lead, pivot)), matrices.dtype)
        new = ops.where(ops.equal(columns, k), done, ops.where(columns > k, rest, a))
        return ops.where(ops.equal(info, 0), new, a), info

    a = adjoint(stacked(matrices), upper)
    batch, size, _ = sizes(a)
    a, info = for_each(size, eliminate, a, stacks.filled((batch, 1, 1), 0, DType.i64))
    return adjoint(stacks.lower_triangle(a), upper), info


def _solve(factor: Value, b: Value, upper: bool) -> Value:
    lower = adjoint(factor, upper)
    return substitute(adjoint(lower), substitute(lower, b, upper=False), upper=True)


@lowering(aten.linalg_cholesky_ex.default, probe_value="identity")
def cholesky_ex(out: Out, a: Value, upper: bool, check_errors: bool) -> list[Value]:
    factor, info = _factor(a, upper)
    if check_errors:
        check_info(info, "linalg.cholesky_ex")
    return unstacked(out, factor, info)


def cholesky(out: Out, a: Value, upper: bool) -> list[Value]:
    factor, info = _factor(a, upper)
    check_info(info, "cholesky")
    return unstacked(out, factor)


# torch 2.14 has only the `linalg` form.
if hasattr(aten, "cholesky"):
    lowering(aten.cholesky.default, probe_value="identity")(cholesky)
    holds_for_complex(aten.cholesky.default)


@lowering(aten.cholesky_solve.default, aten._cholesky_solve_helper.default)
def cholesky_solve(out: Out, b: Value, factor: Value, upper: bool) -> list[Value]:
    factor, b = (stacked(each, out.shape[:-2]) for each in (factor, b))
    return unstacked(out, _solve(factor, b, upper))


@lowering(aten.cholesky_inverse.default, probe_value=1)
def cholesky_inverse(out: Out, factor: Value, upper: bool) -> list[Value]:
    factor = stacked(factor)
    check_info(ops.convert(ops.equal(stacks.diagonal(factor), 0), DType.i32), "cholesky_inverse")
    inverse = _solve(factor, stacks.identity(*sizes(factor), factor.dtype), upper)
    return unstacked(out, stacks.hermitian(inverse))
