"""Eigenvalues of Hermitian matrices, singular values, and the pseudoinverse."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.linalg import jacobi, stacks
from pyxc.lower.aten.linalg.stacks import adjoint, sizes, stacked, unstacked
from pyxc.lower.aten.registry import Out, aten, lowering


def _refuse_nan(a: Value, caller: str) -> None:
    message = f"{caller}: the algorithm failed to converge, since the input has non-finite values"
    check_all(~ops.is_nan(a), "LinAlgError", message)


def _eigen(a: Value) -> tuple[Value, Value]:
    a = stacks.hermitian(a)
    # LAPACK has closed forms for the smallest sizes, which cannot fail.
    if sizes(a)[1] == 1:
        return complexes.real(a), stacks.filled(a.shape, 1, a.dtype)
    if sizes(a)[1] != 2:
        _refuse_nan(ops.where(stacks.number(sizes(a)[1]) > 2, a, 0), "linalg.eigh")
    return jacobi.eigen(a)


def checked_singular(a: Value, full: bool = False) -> tuple[Value, Value, Value]:
    _refuse_nan(a, "linalg.svd")
    return jacobi.singular(a, full)


@lowering(aten._linalg_eigh.default)
def eigh(out: Out, a: Value, triangle: str, wants_vectors: bool) -> list[Value]:
    if a.type.is_empty:
        return unstacked(out, None, None)
    return unstacked(out, *_eigen(adjoint(stacked(a), triangle.upper() == "U")))


@lowering(aten._linalg_svd.default)
def svd(out: Out, a: Value, full: bool, wants_vectors: bool, driver: str | None) -> list[Value]:
    a = stacked(a)
    if a.type.is_empty:
        batch, height, width = sizes(a)
        left, right = (stacks.identity(batch, size, size, a.dtype) for size in (height, width))
        return unstacked(out, left, None, right)
    return unstacked(out, *checked_singular(a, full and wants_vectors))


@lowering(aten.linalg_pinv.atol_rtol_tensor)
def pinv(
    out: Out, matrices: Value, atol: Value | None, rtol: Value | None, hermitian: bool
) -> list[Value]:
    if out.type.is_empty:
        return unstacked(out, None)

    def per_matrix(x: Value) -> Value:
        return stacked(ops.reshape(ops.convert(x, DType.f64), (*x.shape, 1, 1)), out.shape[:-2])

    a = stacked(matrices, out.shape[:-2])
    if hermitian:
        values, left = _eigen(a)
        right = adjoint(left)
    else:
        left, values, right = checked_singular(a)
    absolute = per_matrix(ops.scalar(0, DType.f64) if atol is None else atol)
    usual = 2.0 ** (1 - out.dtype.significand_bits) * stacks.longer_side(a)
    relative = ops.where(absolute > 0, 0, usual) if rtol is None else per_matrix(rtol)
    size = prims.abs_(values)
    cutoff = ops.maximum(absolute, relative * stacks.largest(size))
    inverted = ops.where(size > cutoff, 1 / values, 0)
    return unstacked(out, prims.matmul(adjoint(complexes.scaled(right, inverted)), adjoint(left)))
