"""Ops that rearrange elements.

On the device a view records nothing. The views here serve graphs that PyTorch captured.
"""

from collections.abc import Sequence

from pyxc.errors import IRError, Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.shape_env import assume_less, guard_at_most, prefer_static
from pyxc.ir.types import static
from pyxc.lower.aten import strided
from pyxc.lower.aten.axes import axes_of, conformed
from pyxc.lower.aten.indexing import put_rows
from pyxc.lower.aten.promotion import RuntimeScalar, Scalar, cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.taps import take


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
    if not isinstance(x.size - out.type.size, int):
        # The two counts are equal by a guard of the trace.
        x = ops.restated(ops.flatten(x), [out.type.size])
    return ops.reshape(x, out.shape)


@lowering(aten.resize.default)
def resize(out: Out, x: Value, size: Sequence[Dim]) -> Value:
    flat = ops.flatten(x)
    return ops.reshape(ops.pad_end(flat, 0, static(out.type.size) - static(x.size)), out.shape)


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
    if out.type.is_empty:
        return ops.full(out.type, 0)
    first = _slice_start(start, x.shape[dim])
    _require_inside(first, out.shape[dim], step, x.shape[dim])
    return ops.narrow(x, dim, first, out.shape[dim], step)


@lowering(aten.narrow_copy.default)
def narrow(out: Out, x: Value, dim: int, start: Dim, length: Dim) -> Value:
    _require_inside(_position(start, x.shape[dim]), length, 1, x.shape[dim])
    return slice_(out, x, dim, start, None, 1)


@lowering(aten.select.int)
def select(out: Out, x: Value, dim: int, index: Dim) -> Value:
    place = _position(index, x.shape[dim])
    _require_inside(place, 1, 1, x.shape[dim])
    return ops.reshape(ops.narrow(x, dim, place, 1), out.shape)


@lowering(aten.split.Tensor, aten.split_with_sizes.default)
def split(out: Out, x: Value, sizes: object, dim: int) -> list[Value]:
    parts = []
    start: Dim = 0
    for part in out.types:
        _require_inside(start, part.shape[dim], 1, x.shape[dim])
        parts.append(ops.narrow(x, dim, start, part.shape[dim]))
        start = start + part.shape[dim]
    return parts


@lowering(aten.unbind.int)
def unbind(out: Out, x: Value, dim: int) -> list[Value]:
    return [select(out, x, dim, index) for index in range(len(out.types))]


def main_diagonal(x: Value, length: Dim, offset: int = 0) -> Value:
    """A diagonal of the last two axes."""
    if length == 0:
        return ops.full(x.type.with_shape((*x.shape[:-2], 0)), 0)
    places = _diagonal_places(length, x.shape[-2], x.shape[-1], offset)
    return ops.move_axis(prims.gather(ops.move_axis(ops.flatten(x, -2), -1, 0), places), 0, -1)


def _diagonal_places(length: Dim, rows: Dim, columns: Dim, offset: int) -> Value:
    _require_inside(max(-offset, 0), length, 1, rows)
    _require_inside(max(offset, 0), length, 1, columns)
    first = offset if offset >= 0 else -offset * columns
    return ops.iota([length], 0) * cast(columns + 1, DType.i64) + cast(first, DType.i64)


@lowering(aten.diagonal.default)
def diagonal(out: Out, x: Value, offset: int, first: int, second: int) -> Value:
    pair = (first % x.rank, second % x.rank)
    matrices = ops.transpose(x, (*ops.other_axes(x.rank, pair), *pair))
    return main_diagonal(matrices, out.shape[-1], offset)


@lowering(aten.diagonal_scatter.default)
def diagonal_scatter(out: Out, x: Value, new: Value, offset: int, first: int, second: int) -> Value:
    pair = (first % x.rank, second % x.rank)
    order = (*pair, *ops.other_axes(x.rank, pair))
    moved, updates = ops.transpose(x, order), ops.move_axis(cast(new, x.dtype), -1, 0)
    places = _diagonal_places(new.shape[-1], moved.shape[0], moved.shape[1], offset)
    table = put_rows(ops.flatten(moved, 0, 2), places, updates, accumulate=False)
    return ops.transpose(ops.reshape(table, moved.shape), ops.inverse_order(order))


@lowering(aten.slice_scatter.default)
def slice_scatter(
    out: Out, x: Value, new: Value, dim: int, start: Dim | None, end: Dim | None, step: int
) -> Value:
    if new.type.is_empty:
        return x
    new, first = cast(new, x.dtype), _slice_start(start, x.shape[dim])
    _require_inside(first, new.shape[dim], step, x.shape[dim])
    axis = dim % x.rank
    new = conformed(new, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]))
    guard_at_most(first + (new.shape[axis] - 1) * step + 1, x.shape[axis])
    if step == 1:
        starts = (cast(first if each == axis else 0, DType.i64) for each in range(x.rank))
        return prims.write_box(x, new, *starts)
    rows = ops.iota([new.shape[dim]], 0) * step + cast(first, DType.i64)
    table = put_rows(ops.move_axis(x, dim, 0), rows, ops.move_axis(new, dim, 0), accumulate=False)
    return ops.move_axis(table, 0, dim)


@lowering(aten.select_scatter.default)
def select_scatter(out: Out, x: Value, new: Value, dim: int, index: Dim) -> Value:
    _require_inside(_position(index, x.shape[dim]), 1, 1, x.shape[dim])
    return slice_scatter(out, x, ops.unsqueeze(new, dim), dim, index, None, 1)


@lowering(aten.as_strided.default)
def as_strided(
    out: Out,
    x: Value,
    size: Sequence[Dim],
    strides: Sequence[Dim],
    offset: Dim | None,
    layout: Sequence[Dim] | None = None,
) -> Value:
    """A value has no strides, so the graph gives `layout`: those with which `x` fills memory."""
    if layout is None:
        raise Unsupported("as_strided needs to know how its operand lies in memory")
    if out.type.is_empty:
        return ops.full(out.type, 0)
    given = (*x.shape, *out.shape, *strides, offset or 0)
    if not all(isinstance(each, int) for each in given):
        prefer_static(*given)
        reach = sum((size - 1) * step for size, step in zip(out.shape, strides, strict=True))
        guard_at_most((offset or 0) + reach + 1, x.size)
        start = RuntimeScalar(cast(offset or 0, DType.i64))
        return strided.gathered(x, tuple(layout), list(zip(out.shape, strides, strict=True)), start)
    shape, steps, own = (tuple(map(static, each)) for each in (out.shape, strides, layout))
    first = static(offset or 0)
    is_box = strided.is_box_at(static(x.size), shape, steps, first)
    return strided.read(out, x, own, steps, first, is_box)


@lowering(aten.as_strided_scatter.default)
def as_strided_scatter(
    out: Out,
    x: Value,
    new: Value,
    size: Sequence[Dim],
    strides: Sequence[Dim],
    offset: Dim | None,
    layout: Sequence[Dim] | None = None,
) -> Value:
    if layout is None:
        raise Unsupported("as_strided_scatter needs to know how its operand lies in memory")
    if new.type.is_empty:
        return x
    shape, steps, own = (tuple(map(static, each)) for each in (new.shape, strides, layout))
    first = static(offset or 0)
    is_box = strided.is_box_at(static(x.size), shape, steps, first)
    return strided.write(out, x, own, cast(new, x.dtype), steps, first, is_box)


def _window_places(count: Dim, size: int, step: int) -> Value:
    return ops.iota([count, size], 0) * step + ops.iota([count, size], 1)


@lowering(aten.unfold.default)
def unfold(out: Out, x: Value, dim: int, size: int, step: int) -> Value:
    if not x.rank:
        return ops.broadcast_to(x, out.shape)
    axis = dim % x.rank
    _require_inside((out.shape[axis] - 1) * step, size, 1, x.shape[axis])
    windows = prims.gather(ops.move_axis(x, axis, 0), _window_places(out.shape[axis], size, step))
    return ops.move_axis(ops.move_axis(windows, 1, -1), 0, axis)


@lowering(aten.unfold_backward.default)
def unfold_backward(out: Out, grad: Value, sizes: object, dim: int, size: int, step: int) -> Value:
    if not out.shape:
        return cast(ops.sum_(widen(grad), range(grad.rank)), out.dtype)
    axis = dim % len(out.shape)
    # `istft` passes one window for a whole batch.
    grad = ops.broadcast_to(
        grad, (*out.shape[:axis], grad.shape[axis], *out.shape[axis + 1 :], size)
    )
    updates = ops.flatten(ops.move_axis(ops.move_axis(grad, axis, 0), -1, 1), 0, 2)
    rows = ops.flatten(_window_places(grad.shape[axis], size, step))
    zeros = ops.move_axis(ops.full(out.type, 0), axis, 0)
    return ops.move_axis(put_rows(zeros, rows, updates, accumulate=step < size), 0, axis)


@lowering(aten.repeat.default)
def repeat(out: Out, x: Value, counts: Sequence[Dim]) -> Value:
    x = ops.reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    tiled = [size for pair in zip(counts, x.shape, strict=True) for size in pair]
    return ops.reshape(ops.broadcast(x, tiled, range(1, len(tiled), 2)), out.shape)


@lowering(aten.roll.default)
def roll(out: Out, x: Value, shifts: Sequence[Dim], dims: Sequence[int]) -> Value:
    if x.type.is_empty:
        return x
    if not dims:
        x, dims = ops.flatten(x), [0]
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        wrapped = shift - shift // size * size
        parts = ops.narrow(x, dim, size - wrapped, wrapped), ops.narrow(x, dim, 0, size - wrapped)
        x = ops.concatenate(parts, dim)
    return ops.reshape(x, out.shape)


@lowering(aten.cat.default)
def cat(out: Out, tensors: Sequence[Value], dim: int) -> Value:
    # An empty vector may join tensors of any shape.
    parts = [cast(part, out.dtype) for part in tensors if not part.type.is_empty]
    if not parts:
        return ops.full(out.type, 0)
    before, after = out.shape[: dim % len(out.shape)], out.shape[dim % len(out.shape) + 1 :]
    return ops.concatenate([conformed(x, (*before, x.shape[dim], *after)) for x in parts], dim)


@lowering(aten.flip.default)
def flip(out: Out, x: Value, dims: Sequence[int]) -> Value:
    return prims.reverse(x, axes=axes_of(x, dims)) if dims and x.rank else x


@lowering(aten.constant_pad_nd.default, dynamic_scalars="value")
def constant_pad(out: Out, x: Value, pad: Sequence[Dim], value: Scalar) -> Value:
    untouched: list[Dim] = [0] * (x.rank - len(pad) // 2)
    low, high = untouched + list(pad[-2::-2]), untouched + list(pad[::-2])
    return pad_or_crop(x, cast(value, x.dtype), low, high)


def pad_or_crop(x: Value, fill: Value, low: Sequence[Dim], high: Sequence[Dim]) -> Value:
    """Like `ops.pad`, for amounts that may have either sign at run time."""
    low, high = list(low), list(high)
    for axis, size in enumerate(x.shape):
        if not all(assume_less(-1, n) or assume_less(n, 0) for n in (low[axis], high[axis])):
            places = ops.iota([low[axis] + size + high[axis]], 0) - cast(low[axis], DType.i64)
            end = cast(size, DType.i64)
            places = ops.where((places >= 0) & (places < end), places, end)
            x, low[axis], high[axis] = take(ops.pad_end(x, axis, 1, fill), axis, places), 0, 0
    return ops.pad(x, fill, low, high)


def _slice_start(start: Dim | None, size: Dim) -> Dim:
    first = _position(start or 0, size)
    return 0 if surely_less(first, 0) else first


def _require_inside(first: Dim, count: Dim, step: int, size: Dim) -> None:
    """PyTorch has checked a recorded call, but not one that was edited by hand."""
    last = first + (count - 1) * step
    if count != 0 and (surely_less(first, 0) or surely_less(size - 1, last)):
        place = first if surely_less(first, 0) else last
        raise IRError(f"position {place} is outside an axis of size {size}")


def _position(index: Dim, size: Dim) -> Dim:
    """An index counted from the front."""
    if surely_less(index, 0):
        return index + size
    if not surely_less(-1, index):
        raise Unsupported(f"the sign of the index {index} is not known")
    return index
