"""Ops that copy an image's elements to new places: padding, sliding blocks and shuffles."""

import functools
from collections.abc import Callable, Iterator, Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import Shape
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.taps import add_up, take

Sizes = Sequence[int]
# From places that may lie outside an axis, and its last place, to places inside it.
Border = Callable[[Value, Value], Value]


def _reflect(places: Value, last: Value) -> Value:
    return last - prims.abs_(last - prims.abs_(places))


def _replicate(places: Value, last: Value) -> Value:
    return ops.minimum(ops.maximum(places, 0), last)


def _sources(border: Border, shape: Shape, padding: Sequence[Dim]) -> Iterator[tuple[int, Value]]:
    """Each padded axis, with the place that each of its elements comes from."""
    for axis, low, high in zip(
        reversed(range(len(shape))), padding[::2], padding[1::2], strict=False
    ):
        if (low, high) != (0, 0):
            places = ops.iota([low + shape[axis] + high], 0) - cast(low, DType.i64)
            yield axis, border(places, cast(shape[axis] - 1, DType.i64))


def _pad(border: Border, out: Out, x: Value, padding: Sequence[Dim]) -> Value:
    for axis, places in _sources(border, x.shape, padding):
        x = take(x, axis, places)
    return x


def _pad_backward(border: Border, out: Out, grad: Value, x: Value, padding: Sequence[Dim]) -> Value:
    grad = widen(grad)
    for axis, places in _sources(border, x.shape, padding):
        grad = add_up(grad, axis, places, x.shape[axis])
    return cast(grad, out.dtype)


for _kind, _border in [("reflection", _reflect), ("replication", _replicate)]:
    for _name in (f"{_kind}_pad{count}d" for count in (1, 2, 3)):
        lowering(getattr(aten, _name).default)(functools.partial(_pad, _border))
        lowering(getattr(aten, f"{_name}_backward").default)(
            functools.partial(_pad_backward, _border)
        )


def _block_places(size: Dim, width: int, gap: int, margin: int, step: int) -> Value:
    """`[width, blocks]`: where each block's elements lie along a padded axis."""
    shape = (width, (size + 2 * margin - (width - 1) * gap - 1) // step + 1)
    return ops.iota(shape, 0) * gap + ops.iota(shape, 1) * step


@lowering(aten.im2col.default)
def im2col(
    out: Out, x: Value, window: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Value:
    rows, columns = map(_block_places, x.shape[-2:], window, dilation, padding, stride)
    planes = ops.pad(ops.flatten(x, 0, x.rank - 2), 0, [0, *padding], [0, *padding])
    blocks = take(take(planes, 2, columns), 1, rows)
    return ops.reshape(ops.swap_axes(blocks, 2, 3), out.shape)


@lowering(aten.col2im.default)
def col2im(
    out: Out, x: Value, size: Shape, window: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Value:
    rows, columns = map(_block_places, size, window, dilation, padding, stride)
    x = cast(x, DType.i32 if x.dtype is DType.i1 else out.math)
    blocks = ops.reshape(x, (product(out.shape[:-2]), *window, rows.shape[1], columns.shape[1]))
    lines = add_up(ops.swap_axes(blocks, 2, 3), 1, rows - padding[0], size[0])
    return ops.reshape(cast(add_up(lines, 2, columns - padding[1], size[1]), out.dtype), out.shape)


@lowering(aten.pixel_shuffle.default)
def pixel_shuffle(out: Out, x: Value, factor: int) -> Value:
    split = ops.reshape(x, (product(out.shape[:-2]), factor, factor, *x.shape[-2:]))
    return ops.reshape(ops.transpose(split, (0, 3, 1, 4, 2)), out.shape)


@lowering(aten.pixel_unshuffle.default)
def pixel_unshuffle(out: Out, x: Value, factor: int) -> Value:
    if x.type.is_empty:
        return ops.full(out.type, 0)
    split = ops.reshape(x, (product(x.shape[:-2]), out.shape[-2], factor, out.shape[-1], factor))
    return ops.reshape(ops.transpose(split, (0, 2, 4, 1, 3)), out.shape)


@lowering(aten.channel_shuffle.default, aten.native_channel_shuffle.default)
def channel_shuffle(out: Out, x: Value, groups: int) -> Value:
    split = ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return ops.reshape(ops.swap_axes(split, 1, 2), out.shape)
