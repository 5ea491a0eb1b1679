"""Least squares: by QR where the driver assumes full rank, and otherwise by singular values."""

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.lower.aten.linalg import qr, stacks
from pyxc.lower.aten.linalg.failures import check_info
from pyxc.lower.aten.linalg.spectral import checked_singular
from pyxc.lower.aten.linalg.stacks import adjoint, sizes, stacked, unstacked
from pyxc.lower.aten.linalg.triangular import substitute
from pyxc.lower.aten.registry import Out, aten, lowering


def _with_full_rank(a: Value, b: Value) -> tuple[Value, Value | None]:
    """The solution and, for a tall matrix, the squared residuals."""
    _, height, width = sizes(a)
    count = stacks.shorter_side(a)
    is_wide = count != width
    packed, weights = qr.factor(adjoint(a, is_wide))
    r = ops.narrow(packed, 1, 0, count)
    # LAPACK answers a matrix of zeros with zeros.
    is_zero = ops.equal(stacks.largest(stacks.rough_size(a)), 0)
    check_info(ops.convert(ops.equal(stacks.diagonal(r), 0) & ~is_zero, DType.i32), "linalg.lstsq")
    b, r = ops.where(is_zero, 0, b), ops.where(is_zero, 1, r)
    if is_wide:
        x = substitute(adjoint(r), b, upper=False)
        return qr.times_q(packed, weights, ops.pad_end(x, 1, width - height)), None
    b = qr.times_q(packed, weights, b, transpose=True)
    is_miss = stacks.row_numbers(b) >= stacks.number(width)
    misses = ops.where(is_miss, complexes.squared_magnitude(b), 0)
    return substitute(r, ops.narrow(b, 1, 0, width), upper=True), stacks.column_sums(misses)


@lowering(aten.linalg_lstsq.default, probe_value="identity")
def lstsq(out: Out, a: Value, b: Value, rcond: float | None, driver: str | None) -> list[Value]:
    driver = (driver or "gelsy").lower()
    if b.rank == 1 or b.shape == a.shape[:-1]:
        b = ops.unsqueeze(b, -1)
    if a.type.is_empty or b.type.is_empty or a.shape[:-2] != b.shape[:-2]:
        raise Unsupported("its operands are empty, or broadcast against each other")
    a, b = stacked(a), stacked(b)
    if driver == "gels":
        return unstacked(out, *_with_full_rank(a, b), None, None)
    if driver != "gelsy" and stacks.shorter_side(a) != a.shape[1]:
        raise Unsupported("whether it returns residuals depends on the rank")
    if rcond is not None and (driver == "gelsy" or not 0 < rcond < 1):
        raise Unsupported(f"{driver} does not take this rcond as a bound on singular values")
    left, values, right = checked_singular(a)
    bound = rcond or 2.0 ** (1 - out.dtype.significand_bits) * stacks.longer_side(a)
    is_kept = values > bound * stacks.largest(values)
    parts = ops.where(is_kept, complexes.divided(prims.matmul(adjoint(left), b), values), 0)
    rank = stacks.column_sums(ops.convert(is_kept, DType.i64))
    return unstacked(out, prims.matmul(adjoint(right), parts), None, rank, values)
