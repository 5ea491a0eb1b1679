"""PyTorch's dtypes and its rules for mixing them."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import torch

from pyxc.errors import Unsupported
from pyxc.ir import ops
from pyxc.ir.dims import SymbolicDim
from pyxc.ir.dtypes import DType, Kind, Number
from pyxc.ir.graph import Value
from pyxc.ir.types import static

IR_DTYPES = {
    torch.bool: DType.i1,
    torch.uint8: DType.u8,
    torch.int8: DType.i8,
    torch.int16: DType.i16,
    torch.int32: DType.i32,
    torch.int64: DType.i64,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
    torch.float32: DType.f32,
    torch.float64: DType.f64,
    torch.complex64: DType.c64,
    torch.complex128: DType.c128,
}
TORCH_DTYPES = {ours: theirs for theirs, ours in IR_DTYPES.items()}
# For a thread that lowers a graph while the user's thread goes on, and may change PyTorch's.
default_dtype: ContextVar[torch.dtype | None] = ContextVar("default_dtype", default=None)


class RuntimeScalar(NamedTuple):
    """A Python number whose value arrives as an input."""

    value: Value


Scalar: TypeAlias = Number | SymbolicDim | RuntimeScalar
Operand: TypeAlias = Value | Scalar


def ir_dtype(dtype: torch.dtype) -> DType:
    if dtype not in IR_DTYPES:
        raise Unsupported(f"{dtype} has no compiled form")
    return IR_DTYPES[dtype]


def math_dtype(dtype: DType) -> DType:
    """Half types compute in float32."""
    return DType.f32 if dtype in (DType.f16, DType.bf16) else dtype


def cast(x: Operand, dtype: DType) -> Value:
    if isinstance(x, RuntimeScalar):
        return ops.convert(x.value, dtype)
    return ops.convert(x, dtype) if isinstance(x, Value) else ops.scalar(x, dtype)


def fixed(number: float | SymbolicDim) -> float:
    """For a scalar whose value selects a formula. A traced integer may arrive as a symbol."""
    return static(number) if isinstance(number, SymbolicDim) else number


def widen(x: Value) -> Value:
    return ops.convert(x, math_dtype(x.dtype))


def common_dtype(*operands: Operand) -> DType:
    """What `torch.result_type` gives: a 0-d tensor or a scalar counts only by its kind."""
    tensors = [each for each in operands if isinstance(each, Value)]
    ranks = [
        [each.dtype for each in tensors if each.rank],
        [each.dtype for each in tensors if not each.rank],
        [_scalar_dtype(each) for each in operands if not isinstance(each, Value)],
    ]
    winners = [functools.reduce(_promote, dtypes) for dtypes in ranks if dtypes]
    winner = max(winners, key=lambda dtype: list(Kind).index(dtype.kind))
    # A float that outranks a complex number still gives it its precision.
    outranking = winners[: winners.index(winner)]
    first_float = next((each for each in outranking if each.is_float), None)
    return _promote(first_float, DType.c64) if first_float else winner


def pointwise(formula: Callable[..., Value]) -> Callable[..., Value]:
    """Turns a formula into a lowering that computes in the result's math dtype.

    Every tensor and scalar argument arrives converted to it; `None` and strings pass through.
    """

    @functools.wraps(formula)
    def lower(out: Any, *arguments: Any) -> Value:
        converted = (
            each if each is None or isinstance(each, str) else cast(each, out.math)
            for each in arguments
        )
        return ops.broadcast_to(ops.convert(formula(*converted), out.dtype), out.shape)

    return lower


def _promote(first: DType, second: DType) -> DType:
    return IR_DTYPES[torch.promote_types(TORCH_DTYPES[first], TORCH_DTYPES[second])]


def _scalar_dtype(scalar: Scalar) -> DType:
    if isinstance(scalar, RuntimeScalar) and not scalar.value.dtype.is_float:
        return scalar.value.dtype
    if isinstance(scalar, complex | float | RuntimeScalar):
        default = ir_dtype(default_dtype.get() or torch.get_default_dtype())
        return _promote(default, DType.c64) if isinstance(scalar, complex) else default
    return DType.i1 if isinstance(scalar, bool) else DType.i64
