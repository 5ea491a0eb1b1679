"""Ops that rearrange elements.

On the device a view records nothing. The views here serve graphs that PyTorch captured.
"""

from collections.abc import Sequence

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.graph import Value
from pyxc.lower.aten.axes import axes_of
from pyxc.lower.aten.promotion import Scalar, cast
from pyxc.lower.aten.registry import Out, aten, lowering


@lowering(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.alias.default,
    aten.detach.default,
)
def reshape(out: Out, x: Value, *how: object) -> Value:
    return ops.reshape(x, out.shape)


@lowering(aten.expand.default)
def expand(out: Out, x: Value, size: Sequence[Dim], implicit: bool) -> Value:
    return ops.broadcast_to(x, out.shape)


@lowering(aten.permute.default)
def permute(out: Out, x: Value, dims: Sequence[int]) -> Value:
    return ops.transpose(x, (dim % x.rank for dim in dims))


@lowering(aten.transpose.int, aten.t.default)
def transpose(out: Out, x: Value, first: int = 0, second: int = 1) -> Value:
    return x if x.rank < 2 else ops.swap_axes(x, first, second)


@lowering(aten.slice.Tensor)
def slice_(out: Out, x: Value, dim: int, start: Dim | None, end: Dim | None, step: int) -> Value:
    first = _position(start or 0, x.shape[dim])
    return ops.narrow(x, dim, 0 if surely_less(first, 0) else first, out.shape[dim], step)


@lowering(aten.select.int)
def select(out: Out, x: Value, dim: int, index: Dim) -> Value:
    return ops.reshape(ops.narrow(x, dim, _position(index, x.shape[dim]), 1), out.shape)


@lowering(aten.split.Tensor, aten.split_with_sizes.default)
def split(out: Out, x: Value, sizes: object, dim: int) -> list[Value]:
    parts = []
    start: Dim = 0
    for part in out.types:
        parts.append(ops.narrow(x, dim, start, part.shape[dim]))
        start = start + part.shape[dim]
    return parts


@lowering(aten.cat.default)
def cat(out: Out, tensors: Sequence[Value], dim: int) -> Value:
    # An empty vector may join tensors of any shape.
    parts = [cast(part, out.dtype) for part in tensors if not part.type.is_empty]
    return ops.concatenate(parts, dim) if parts else ops.full(out.type, 0)


@lowering(aten.flip.default)
def flip(out: Out, x: Value, dims: Sequence[int]) -> Value:
    return prims.reverse(x, axes=axes_of(x, dims)) if dims and x.rank else x


@lowering(aten.constant_pad_nd.default, inputs="value")
def constant_pad(out: Out, x: Value, pad: Sequence[Dim], value: Scalar) -> Value:
    untouched: list[Dim] = [0] * (x.rank - len(pad) // 2)
    low, high = untouched + list(pad[-2::-2]), untouched + list(pad[::-2])
    return ops.pad(x, cast(value, x.dtype), low, high)


def _position(index: Dim, size: Dim) -> Dim:
    """An index counted from the front."""
    if surely_less(index, 0):
        return index + size
    if not surely_less(-1, index):
        raise Unsupported(f"the sign of the index {index} is not known")
    return index
