"""Matmuls."""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes
from pyxc.lower.aten.axes import conformed
from pyxc.lower.aten.promotion import Scalar, cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _product(x: Value, y: Value, **precision: bool) -> Value:
    """Like `x @ y`, but a vector stays as a matrix of one row or column."""
    x = ops.unsqueeze(x, 0) if x.rank == 1 else x
    y = ops.unsqueeze(y, 1) if y.rank == 1 else y
    return prims.matmul(widen(x), widen(y), **precision)


@lowering(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default, takes_tf32=True)
def mm(out: Out, x: Value, y: Value, **precision: bool) -> Value:
    return cast(ops.reshape(_product(x, y, **precision), out.shape), out.dtype)


@lowering(aten.vdot.default)
def vdot(out: Out, x: Value, y: Value) -> Value:
    return mm(out, complexes.conjugate(x), y)


# Neither factor may become an input: at 0 it makes PyTorch skip its term, NaN and all.
@lowering(aten.addmm.default, aten.baddbmm.default, aten.addmv.default, takes_tf32=True)
def addmm(
    out: Out, bias: Value, x: Value, y: Value, beta: Scalar, alpha: Scalar, **precision: bool
) -> Value:
    result = ops.full(out.type.with_dtype(out.math), 0)
    if alpha != 0:
        result = ops.reshape(_product(x, y, **precision), out.shape) * cast(alpha, out.math)
    if beta != 0:
        result = result + cast(bias, out.math) * cast(beta, out.math)
    return cast(result, out.dtype)


@lowering(aten.linear.default, takes_tf32=True)
def linear(out: Out, x: Value, weight: Value, bias: Value | None, **precision: bool) -> Value:
    weight = conformed(weight, (*weight.shape[:-1], x.shape[-1]))
    columns = ops.swap_axes(weight) if weight.rank == 2 else weight
    result = ops.reshape(_product(ops.flatten(x, 0, x.rank - 1), columns, **precision), out.shape)
    if bias is not None and bias.rank == 1 and bias.shape != (1,):
        bias = conformed(bias, out.shape[-1:])
    return cast(result if bias is None else result + cast(bias, result.dtype), out.dtype)


@lowering(aten._int_mm.default)
def int_mm(out: Out, x: Value, y: Value) -> Value:
    return prims.matmul(cast(x, out.dtype), cast(y, out.dtype))


@lowering(aten.addbmm.default)
def addbmm(out: Out, bias: Value, x: Value, y: Value, beta: Scalar, alpha: Scalar) -> Value:
    """The sum over the batch is part of one longer contraction."""
    return addmm(
        out, bias, ops.flatten(ops.swap_axes(x, 0, 1), 1), ops.flatten(y, 0, 2), beta, alpha
    )


@lowering(aten.addr.default, dynamic_scalars="alpha")
def addr(out: Out, bias: Value, x: Value, y: Value, beta: Scalar, alpha: Scalar) -> Value:
    # Booleans count their true terms, and any count but 0 is true.
    dtype = DType.i32 if out.dtype is DType.i1 else out.math

    def operand(each: Value | Scalar) -> Value:
        return cast(cast(each, out.math), dtype)

    result = operand(alpha) * ops.unsqueeze(operand(x), 1) * operand(y)
    if beta != 0:
        result = operand(beta) * operand(bias) + result
    return cast(result, out.dtype)


@lowering(aten.linalg_cross.default)
def cross(out: Out, x: Value, y: Value, dim: int) -> Value:
    axis = dim % x.rank

    def rolled(v: Value, by: int) -> Value:
        parts = [ops.narrow(v, axis, by, 3 - by), ops.narrow(v, axis, 0, by)]
        return widen(ops.concatenate(parts, axis))

    return cast(rolled(x, 1) * rolled(y, 2) - rolled(x, 2) * rolled(y, 1), out.dtype)
