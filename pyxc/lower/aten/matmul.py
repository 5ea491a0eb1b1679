"""Matrix products."""

from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.lower.aten.promotion import Scalar, cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _product(x: Value, y: Value) -> Value:
    """Like `x @ y`, but a vector stays as a matrix of one row or column."""
    x = ops.unsqueeze(x, 0) if x.rank == 1 else x
    y = ops.unsqueeze(y, 1) if y.rank == 1 else y
    return prims.matmul(widen(x), widen(y))


@lowering(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def mm(out: Out, x: Value, y: Value) -> Value:
    return cast(ops.reshape(_product(x, y), out.shape), out.dtype)


# Neither factor may become an input: at 0 it makes PyTorch skip its term, NaN and all.
@lowering(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def addmm(out: Out, bias: Value, x: Value, y: Value, beta: Scalar, alpha: Scalar) -> Value:
    result = ops.full(out.type.with_dtype(out.math), 0)
    if alpha != 0:
        result = ops.reshape(_product(x, y), out.shape) * cast(alpha, out.math)
    if beta != 0:
        result = result + cast(bias, out.math) * cast(beta, out.math)
    return cast(result, out.dtype)
