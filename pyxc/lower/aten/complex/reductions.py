"""Reductions and scans whose real lowerings rely on ordering, or on the `scan` primitive."""

import math
from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.ir.types import static
from pyxc.lower.aten.axes import at_least_1d, axes_of
from pyxc.lower.aten.complex import functions
from pyxc.lower.aten.promotion import cast
from pyxc.lower.aten.reductions import Dims, finish
from pyxc.lower.aten.registry import Out, aten, complex_lowering


@complex_lowering(aten.logsumexp.default)
def logsumexp(out: Out, z: Value, dim: Dims, keepdim: bool) -> Value:
    axes = axes_of(z, dim)
    peak = ops.reduce(prims.reduce_max, complexes.real(z), axes, keep=True)
    peak = cast(ops.where(prims.abs_(peak) < math.inf, peak, 0), z.dtype)
    return finish(out, functions.log(ops.sum_(functions.exp(z - peak), axes, keep=True)) + peak)


def _scan_by_doubling(out: Out, z: Value, dim: int, combine: Callable[..., Value]) -> Value:
    z = at_least_1d(cast(cast(z, out.dtype), out.dtype.double))
    length, reach = static(z.shape[dim]), 1
    while reach < length:
        earlier, later = (ops.narrow(z, dim, start, length - reach) for start in (0, reach))
        z = ops.concatenate([ops.narrow(z, dim, 0, reach), combine(earlier, later)], dim)
        reach *= 2
    return finish(out, z)


@complex_lowering(aten.cumprod.default)
def cumprod(out: Out, z: Value, dim: int, dtype: object) -> Value:
    return _scan_by_doubling(out, z, dim, prims.mul)
