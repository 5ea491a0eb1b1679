"""Python numbers that a graph computes at run time, from `item()` or from its sizes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import TensorType
from pyxc.lower.aten import schemas
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import RuntimeScalar, Scalar, cast
from pyxc.lower.aten.registry import Out, aten, required_lowering

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

_AS_ATEN: dict[Any, Any] = {
    operator.add: aten.add.Tensor,
    operator.sub: aten.sub.Tensor,
    operator.mul: aten.mul.Tensor,
    operator.truediv: aten.div.Tensor,
    operator.floordiv: aten.floor_divide.default,
    operator.mod: aten.remainder.Tensor,
    operator.pow: aten.pow.Tensor_Tensor,
    operator.neg: aten.neg.default,
    operator.abs: aten.abs.default,
    operator.and_: aten.bitwise_and.Tensor,
    operator.or_: aten.bitwise_or.Tensor,
    torch.sym_not: aten.logical_not.default,
    torch.sym_max: aten.maximum.default,
    torch.sym_min: aten.minimum.default,
    math.floor: aten.floor.default,
    math.ceil: aten.ceil.default,
    round: aten.round.default,
}
_COMPARISONS = {
    getattr(operator, name): getattr(aten, name).Tensor for name in "eq ne lt le gt ge".split()
}
_CONVERSIONS = (torch.sym_float, torch.sym_int, math.trunc, aten._local_scalar_dense.default)

# Each op's axis and position are at these places among its arguments.
POSITIONED = {
    aten.select.int: 1,
    aten.slice.Tensor: 1,
    aten.select_scatter.default: 2,
    aten.slice_scatter.default: 2,
}


def dtype_of(example: Any) -> DType:
    if isinstance(example, bool | torch.SymBool):
        return DType.i1
    return DType.i64 if isinstance(example, int | torch.SymInt) else DType.f64


def compute(function: Any, operands: Sequence[Value], dtype: DType) -> RuntimeScalar:
    """`operands` have one element each."""
    operands = [ops.reshape(each, ()) for each in operands]
    if function in _CONVERSIONS:
        return RuntimeScalar(ops.convert(operands[0], dtype))
    if function is torch.sym_ite:
        return RuntimeScalar(ops.where(operands[0], *(cast(x, dtype) for x in operands[1:])))
    # PyTorch has a `sym_sqrt` and so on for the functions of `math`.
    name = getattr(function, "__name__", "").lstrip("_").removeprefix("sym_")
    op = _AS_ATEN.get(function) or _COMPARISONS.get(function)
    if op is None and dtype.is_float and len(operands) == 1:
        op = schemas.overload_named(f"aten.{name}")
    if op is None or len(operands) > (1 if function is round else 2):
        raise Unsupported("it is not compiled for a number that is known only at run time")
    dtypes = [dtype, *(each.dtype for each in operands)]
    common = next(each for each in (DType.f64, DType.i64, DType.i1) if each in dtypes)
    arguments = schemas.in_order(op, [cast(each, common) for each in operands], {})
    out = Out((TensorType(DType.i1 if function in _COMPARISONS else common, ()),))
    return RuntimeScalar(ops.convert(required_lowering(op).apply(out, *arguments)[0], dtype))


def at_position(op: Any, arguments: Sequence[Any], result: TensorType) -> Value:
    """Reads or writes a slice of fixed length that starts where `item()` says."""
    x, (dim, position, *rest) = arguments[0], arguments[POSITIONED[op] :]
    if rest and rest[-1] != 1:
        raise Unsupported("a slice that starts at a run-time position must have a step of 1")
    axis, is_read = dim % x.rank, POSITIONED[op] == 1
    part = result.shape if is_read else arguments[1].shape
    sizes = (*x.shape[:axis], part[axis] if rest else 1, *x.shape[axis + 1 :])
    start = _start(position or 0, x.shape[axis], sizes[axis])
    starts = [start if each == axis else cast(0, DType.i64) for each in range(x.rank)]
    if is_read:
        return ops.reshape(prims.read_box(x, *starts, shape=sizes), result.shape)
    return prims.write_box(x, ops.reshape(cast(arguments[1], x.dtype), sizes), *starts)


def _start(position: Scalar, size: Dim, count: Dim) -> Value:
    start = cast(position, DType.i64)
    start = ops.where(start < 0, start + cast(size, DType.i64), start)
    fits = (start >= 0) & (start <= cast(size - count, DType.i64))
    check_all(fits, "IndexError", f"an index is out of range for an axis of size {size}")
    return start
