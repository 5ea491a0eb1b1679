"""Turns a nonzero LAPACK `info` into a check that fails at run time."""

import torch

from pyxc.errors import Unsupported
from pyxc.ir import ops
from pyxc.ir.graph import Value
from pyxc.ir.prims.control import CHECK_ERRORS
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.registry import Out, aten, lowering

CHECK_ERRORS["LinAlgError"] = torch.linalg.LinAlgError  # type: ignore[attr-defined]

# Keyed by a substring of the caller's name. The first match wins: `cholesky_inverse` is an
# inversion.
_FAILURES = {
    "inv": ("LinAlgError", "the input matrix is singular, so it has no inverse"),
    "solve": ("LinAlgError", "the input matrix is singular, so there is no single solution"),
    "cholesky": ("LinAlgError", "the input is not positive-definite"),
    "lu_factor": ("RuntimeError", "a diagonal element of U is zero, so lu_solve cannot use it"),
    "ldl_factor": ("RuntimeError", "a diagonal element of D is zero, so ldl_solve cannot use it"),
    "lstsq": ("LinAlgError", "the input matrix does not have full rank"),
}


def check_info(info: Value, caller: str) -> None:
    for part, (error, reason) in _FAILURES.items():
        if part in caller:
            return check_all(ops.equal(info, 0), error, f"{caller}: {reason}")
    raise Unsupported(f"the error codes of {caller} are not known")


@lowering(aten._linalg_check_errors.default)
def check_errors(out: Out, info: Value, caller: str, is_matrix: bool) -> list[Value]:
    check_info(info, caller)
    return []
