"""Sends linear algebra on large matrices to the CPU's LAPACK, which is many times faster."""

from collections.abc import Callable
from typing import Any

from pyxc.capture.core import arguments
from pyxc.capture.core.state import lock
from pyxc.capture.execution import scheduler
from pyxc.capture.recording.fallback import fall_back
from pyxc.lower.aten import schemas
from pyxc.lower.aten.schemas import Overload
from pyxc.settings import config

_SPECTRAL = "_linalg_eigh _linalg_svd linalg_pinv"
_DIRECT = """
    _cholesky_solve_helper _linalg_det _linalg_slogdet _linalg_solve_ex cholesky_inverse
    cholesky_solve geqrf linalg_cholesky_ex linalg_householder_product linalg_inv_ex
    linalg_ldl_factor_ex linalg_ldl_solve linalg_lstsq linalg_lu linalg_lu_factor_ex linalg_lu_solve
    linalg_qr linalg_solve_triangular ormqr triangular_solve
"""
# Up to these orders, the compiled loops cost about as much as ending the step for LAPACK.
_MAX_ORDERS = dict.fromkeys(_SPECTRAL.split(), 32) | dict.fromkeys(_DIRECT.split(), 64)


def for_large_matrices(op: Overload, record: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel of `op`, which is `record` itself unless LAPACK has the op."""
    max_order = _MAX_ORDERS.get(schemas.qualified_name(op).removeprefix("aten::"))
    if max_order is None:
        return record

    def kernel(*args: Any, **kwargs: Any) -> Any:
        matrices = [each for each in arguments.tensors_in(args) if each.dim() >= 2]
        order = max((min(each.shape[-2:]) for each in matrices), default=0)
        must_compile = config.fallback == "error" or scheduler.is_held_back()
        if order <= max_order or must_compile:
            return record(*args, **kwargs)
        with lock:
            reason = f"LAPACK is faster for a matrix of order {order}"
            return fall_back(op, schemas.in_order(op, args, kwargs), reason)

    return kernel
