"""Recognizes quantized values by their arithmetic: `(codes - zero) * scale`, in any layout."""

import contextlib
from typing import NamedTuple

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType, Kind
from pyxc.ir.graph import Node, Value
from pyxc.ir.primitive import Primitive
from pyxc.ir.types import static
from pyxc.lower.fusion.access import Access, Misaligned

_BYTES = (DType.i8, DType.u8)
_MAX_DEPTH = 24


class Quantized(NamedTuple):
    """It is `(codes - offset - zero) * scale`. All three values have its shape, and any dtype."""

    codes: Value
    offset: int = 0
    zero: Value | None = None
    scale: Value | None = None


def quantized(x: Value, dtype: DType, depth: int = 0) -> Quantized | None:
    """Builds the parts of `x`, with codes of `dtype`. It looks through rounding to a half type."""
    if x.dtype in _BYTES and not (x.node and x.node.op.is_layout):
        offset = int(dtype.lowest - x.dtype.lowest)
        return Quantized(
            ops.convert(ops.convert(x, DType.i32) + offset, dtype) if offset else x, offset
        )
    node = x.node
    if node is None or depth > _MAX_DEPTH or x.dtype.is_complex:
        return None
    if node.op is prims.mul and x.dtype.is_float:
        for codes, factor in (node.operands, node.operands[::-1]):
            inner = quantized(codes, dtype, depth + 1) if _repeats(factor) else None
            if inner and inner.scale is None:
                return inner._replace(scale=factor)
        return None
    is_widening = node.op is prims.convert and (x.dtype.is_float or _is_wide(x, node.operands[0]))
    is_shift = node.op is prims.sub and x.dtype.bits >= 32 and _repeats(node.operands[1])
    if not (is_widening or is_shift or node.op is prims.pad or node.op.is_layout):
        return None
    inner = quantized(node.operands[0], dtype, depth + 1)
    if inner is None or is_widening:
        return inner
    if is_shift:
        is_plain = inner.zero is None and inner.scale is None
        return inner._replace(zero=node.operands[1]) if is_plain else None
    if node.op is prims.pad:
        return _padded(inner, node)
    zero, scale = (None if each is None else _moved(each, node) for each in inner[2:])
    return Quantized(_moved(inner.codes, node), inner.offset, zero, scale)


def _is_wide(result: Value, operand: Value) -> bool:
    return result.dtype.bits >= 32 and operand.dtype.kind is Kind.INTEGER


def _moved(x: Value, layout: Node) -> Value:
    assert isinstance(layout.op, Primitive)
    if (number := _only_element(x)) is not None:
        return ops.broadcast(number, layout.result.shape, [])
    return layout.op(x, **layout.attributes)


def _padded(inner: Quantized, pad: Node) -> Quantized | None:
    """A border of zeros is one of zero points, if there is only one."""
    parts = [each for each in inner[2:] if each is not None]
    if ops.splat_of(pad.operands[1]) != 0 or any(_only_element(x) is None for x in parts):
        return None
    fill = ops.scalar(inner.offset, DType.i32)
    if inner.zero is not None:
        # The fill must be a code, so the zero point must be known to be one.
        zero = _only_element(inner.zero)
        assert zero is not None
        if not _is_code(zero, inner.offset, inner.codes.dtype):
            return None
        fill += ops.convert(zero, DType.i32)
    codes = prims.pad(inner.codes, ops.convert(fill, inner.codes.dtype), **pad.attributes)
    zero, scale = (None if each is None else _moved(each, pad) for each in inner[2:])
    return Quantized(codes, inner.offset, zero, scale)


def _is_code(zero: Value, offset: int, dtype: DType) -> bool:
    number = ops.splat_of(zero)
    return (
        number is not None
        and number % 1 == 0
        and dtype.lowest <= int(number) + offset <= dtype.highest
    )


def _only_element(x: Value) -> Value | None:
    while x.node and x.node.op.is_layout:
        x = x.node.operands[0]
    return ops.reshape(x, ()) if x.size == 1 else None


def _access(x: Value, depth: int = 0) -> Access:
    """How `x` reads the value that layout ops and conversions make it from."""
    node = x.node
    if node and depth < _MAX_DEPTH and (node.op.is_layout or node.op is prims.convert):
        inner = _access(node.operands[0], depth + 1)
        with contextlib.suppress(Misaligned):
            return inner.after(node) if node.op.is_layout else inner
    return Access.whole(x.size)


def _repeats(x: Value) -> bool:
    return _access(x).footprint != x.size


def run_length(matrix: Value | None, length: int) -> int:
    """Each row is made of runs of this many equal elements. No matrix counts as one run."""
    if matrix is None:
        return length
    access = _access(matrix)
    runs = access.split(matrix.shape)[1] if access.splits_into(matrix.shape) else ()
    return static(runs[-1].size) if runs and runs[-1].stride == 0 else 1


def one_of_each(matrix: Value, run: int) -> Value:
    """The first element of each run of each row."""
    shape = (matrix.shape[0], matrix.shape[1] // run)
    return ops.reshape(ops.narrow(ops.reshape(matrix, (*shape, run)), 2, 0, 1), shape)


def is_integral(x: Value) -> bool:
    """Whether its elements are plainly whole numbers."""
    while x.dtype.is_float and x.node and (x.node.op.is_layout or x.node.op is prims.convert):
        x = x.node.operands[0]
    number = ops.splat_of(x)
    return not x.dtype.is_float or (number is not None and number % 1 == 0)


def is_byte(x: Value) -> bool:
    """Whether its elements are plainly no larger than a byte's."""
    while x.dtype not in _BYTES and x.node and (x.node.op.is_layout or x.node.op is prims.convert):
        x = x.node.operands[0]
    number = ops.splat_of(x)
    return x.dtype in _BYTES or (number is not None and bool(abs(number) <= 255))
