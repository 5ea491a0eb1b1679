"""PT2E's `quantized_decomposed` ops, and the matmul with 8-bit weights, as plain arithmetic.

Each rounds exactly where its CPU kernel does, since a last bit can move a code by a whole step.
"""

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import Operand, cast, common_dtype, math_dtype, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.schemas import quantized_ops

_quantize, _dequantize = quantized_ops.quantize_per_tensor, quantized_ops.dequantize_per_tensor


# The kernels divide by the scale, so a probe must not make it zero.
@lowering(_quantize.default, _quantize.tensor, _quantize.tensor2, probe_value=1)
def quantize_per_tensor(
    out: Out, x: Value, scale: Value | float, zero: Operand, low: Operand, high: Operand, _: DType
) -> Value:
    inverse = 1 / (cast(scale, DType.f64) if isinstance(scale, Value) else scale)
    inverse, zero, low, high = (_number(each, DType.f32) for each in (inverse, zero, low, high))
    return _codes(prims.round_(widen(x) * inverse) + zero, low, high, out.dtype)


@lowering(_dequantize.default, _dequantize.tensor, _dequantize.tensor2)
def dequantize_per_tensor(
    out: Out, codes: Value, scale: Operand, zero: Operand, *_: object
) -> Value:
    steps = widen(cast(codes, out.dtype)) - widen(_number(zero, out.dtype))
    return cast(widen(cast(steps, out.dtype)) * _number(scale, out.math), out.dtype)


@lowering(quantized_ops.quantize_per_channel.default)
def quantize_per_channel(
    out: Out, x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int, _: DType
) -> Value:
    x, scales, zeros = widen(x), _along(scales, x, axis), _along(zeros, x, axis)
    scales = scales if scales.dtype.is_float else cast(scales, x.dtype)
    inverses, dtype = cast(1 / widen(scales), scales.dtype), common_dtype(x, scales)
    steps = prims.round_(cast(x, dtype) * cast(inverses, dtype))
    dtype = common_dtype(steps, zeros)
    return _codes(cast(steps, dtype) + cast(zeros, dtype), low, high, out.dtype)


@lowering(quantized_ops.dequantize_per_channel.default)
def dequantize_per_channel(
    out: Out, codes: Value, scales: Value, zeros: Value | None, axis: int, *_: object
) -> Value:
    scales = _along(scales, codes, axis)
    dtype = common_dtype(codes, scales, *[] if zeros is None else [zeros])
    steps = codes if zeros is None else _less(codes, _along(zeros, codes, axis), dtype)
    steps, scales = widen(cast(steps, dtype)), widen(cast(scales, dtype))
    return cast(cast(steps * scales, dtype), out.dtype)


@lowering(quantized_ops.choose_qparams.tensor)
def choose_qparams(out: Out, x: Value, low: int, high: int, eps: float, _: DType) -> list[Value]:
    least, most = _range_with_zero(x)
    scale = _scale(cast(most - least, x.dtype), high - low, eps)
    zero = _codes(low - prims.round_(least / scale), low, high, DType.i64)
    return [ops.reshape(each, (1,)) for each in (cast(scale, DType.f64), zero)]


@lowering(quantized_ops.choose_qparams_symmetric.tensor)
def choose_qparams_symmetric(
    out: Out, x: Value, low: int, high: int, eps: float, dtype: DType
) -> list[Value]:
    least, most = _range_with_zero(x)
    scale = _scale(cast(ops.maximum(-least, most), x.dtype), (high - low) / 2, eps)
    zero = ops.full(out.types[1], 128 if dtype is DType.u8 else 0)
    return [ops.reshape(cast(scale, DType.f64), (1,)), zero]


@lowering(aten._weight_int8pack_mm.default)
def weight_int8pack_mm(out: Out, x: Value, codes: Value, scales: Value) -> Value:
    product = prims.matmul(widen(x), ops.swap_axes(cast(codes, out.math)))
    return cast(product * cast(scales, out.math), out.dtype)


def _number(x: Operand, dtype: DType) -> Value:
    """A Python number, or a tensor of one element that the kernel reads as one."""
    return ops.reshape(cast(x, dtype), ())


def _along(per_channel: Value, x: Value, axis: int) -> Value:
    shape = [per_channel.size if each == axis % x.rank else 1 for each in range(x.rank)]
    return ops.reshape(per_channel, shape)


def _codes(steps: Value, low: Operand, high: Operand, dtype: DType) -> Value:
    low, high = cast(low, steps.dtype), cast(high, steps.dtype)
    return cast(ops.minimum(ops.maximum(steps, low), high), dtype)


def _less(codes: Value, zeros: Value, product: DType) -> Value:
    """`codes - zeros`, in floats where those give the same, as for every other quantized weight."""
    dtype = common_dtype(codes, zeros)
    if codes.dtype in (DType.i8, DType.u8, DType.i16) and dtype in (DType.i32, DType.i64):
        dtype = math_dtype(product)
    return cast(widen(cast(codes, dtype)) - widen(cast(zeros, dtype)), dtype)


def _range_with_zero(x: Value) -> tuple[Value, Value]:
    least, most = (
        ops.reduce(each, widen(x), range(x.rank)) for each in (prims.reduce_min, prims.reduce_max)
    )
    check_all(least <= most, "RuntimeError", "choose_qparams: the input has a NaN")
    return ops.minimum(least, 0), ops.maximum(most, 0)


def _scale(span: Value, steps: float, eps: float) -> Value:
    return ops.maximum(widen(cast(widen(span) / steps, span.dtype)), eps)
