"""Views that read the same bytes in another way. They serve graphs that PyTorch captured."""

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.library import complexes, floats
from pyxc.lower.aten.indexing import check_all
from pyxc.lower.aten.promotion import pointwise
from pyxc.lower.aten.registry import Out, aten, holds_for_complex, lowering

_INTEGER_OF_WIDTH = {8: DType.i8, **floats.INTEGER_OF_WIDTH}

holds_for_complex(aten.view.dtype, aten._neg_view.default)
lowering(aten._neg_view.default)(pointwise(lambda x: -x))


@lowering(aten.view.dtype)
def view_as_dtype(out: Out, x: Value, dtype: object) -> Value:
    """Every target is little-endian, so a number's low bits come first."""
    if x.dtype is out.dtype:
        return x
    if out.type.is_empty:
        return ops.full(out.type, 0)
    part = DType.i8 if out.dtype is DType.i1 else out.dtype.part
    shape = (*out.shape, 2) if out.dtype.is_complex else out.shape
    bits, wanted = _bits_of(x), _INTEGER_OF_WIDTH[part.bits]
    if wanted.bits < bits.dtype.bits:
        bits = _split(bits, wanted)
    elif wanted.bits > bits.dtype.bits:
        bits = _joined(bits, wanted, shape)
    seen = _bitcast(ops.reshape(bits, shape), part)
    if out.dtype is DType.i1:
        # A bool keeps one bit, so a view back, as after a write, would lose the others.
        check_all(ops.equal(seen & -2, 0), "RuntimeError", "a byte viewed as a bool is not 0 or 1")
        return ops.not_equal(seen, 0)
    return complexes.from_pairs(seen) if out.dtype.is_complex else seen


def _bitcast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else prims.bitcast(x, dtype=dtype)


def _bits_of(x: Value) -> Value:
    if x.dtype is DType.i1:
        return ops.convert(x, DType.i8)
    x = complexes.as_pairs(x) if x.dtype.is_complex else x
    return _bitcast(x, _INTEGER_OF_WIDTH[x.dtype.bits])


def _split(bits: Value, narrow: DType) -> Value:
    shifts = prims.iota(size=bits.dtype.bits // narrow.bits, dtype=bits.dtype) * narrow.bits
    return ops.convert(ops.unsqueeze(bits, bits.rank) >> shifts, narrow)


def _joined(bits: Value, wide: DType, shape: tuple[Dim, ...]) -> Value:
    width, count = bits.dtype.bits, wide.bits // bits.dtype.bits
    pieces = ops.convert(ops.reshape(bits, (*shape, count)), wide) & ((1 << width) - 1)
    # The pieces share no bit, so adding them joins them.
    return ops.sum_(pieces << prims.iota(size=count, dtype=wide) * width, [len(shape)])
