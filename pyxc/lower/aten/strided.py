"""Functionalizes reads and writes of a view: sizes, strides and an offset over a storage.

A storage's contents are a value in the shape that its producer gave it. `layout` holds that value's
strides, which say how its elements lie in the storage.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyxc.errors import IRError, Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, divides, product, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import ForeignOp, Value
from pyxc.ir.library import complexes
from pyxc.ir.shape_env import assume_less, estimate
from pyxc.lower.aten.promotion import RuntimeScalar, cast
from pyxc.lower.aten.registry import Out, holds_for_complex, lowering

Sizes = tuple[Dim, ...]
Offset = int | RuntimeScalar

ZEROS = ForeignOp("storage.zeros")
READ = ForeignOp("storage.read")
WRITE = ForeignOp("storage.write")
REINTERPRET = ForeignOp("storage.reinterpret")

holds_for_complex(ZEROS, READ, WRITE, REINTERPRET)


class Box(NamedTuple):
    """A view as a dynamic slice of its storage, which is seen as an array of shape `grid`."""

    grid: Sizes
    block: Sizes

    def start(self, offset: int) -> Sizes:
        """The start indices of a slice that fits. Along an axis that it fills, the start is 0."""
        starts: list[Dim] = []
        for size, count, pitch in self._axes():
            turns = 0 if count == size or assume_less(offset, pitch) else offset // pitch
            starts.append(turns if assume_less(turns, size) else turns - turns // size * size)
        if all(isinstance(size, int) for size in (*self.grid, *self.block)):
            self._require_fit(offset, starts)
        return tuple(starts)

    def _require_fit(self, offset: int, starts: Sequence[Dim]) -> None:
        """Hand-written IR may claim `is_box` wrongly, and `write_box` would clamp the start."""
        axes = list(zip(starts, self._axes(), strict=True))
        is_exact = sum(first * pitch for first, (_, _, pitch) in axes) == offset
        if not is_exact or any(surely_less(size, first + n) for first, (size, n, _) in axes):
            block, grid = list(self.block), list(self.grid)
            raise IRError(f"a block of {block} at offset {offset} is not a box inside {grid}")

    def runtime_start(self, offset: Value) -> list[Value]:
        starts = []
        for size, count, pitch in self._axes():
            turns, whole = offset / cast(pitch, DType.i64), cast(size, DType.i64)
            starts.append(cast(0, DType.i64) if count == size else turns - turns / whole * whole)
        return starts

    def _axes(self) -> list[tuple[Dim, Dim, Dim]]:
        pitches = (product(self.grid[axis + 1 :]) for axis in range(len(self.grid)))
        return list(zip(self.grid, self.block, pitches, strict=True))


def moving_axes(shape: Sequence[Dim], strides: Sequence[Dim]) -> list[int]:
    """The axes along which the position in the storage changes, outermost first.

    For symbolic strides the order is a guess, which the caller must not rely on unproven.
    """
    axes = [axis for axis, size in enumerate(shape) if size not in (0, 1) and strides[axis]]
    return sorted(axes, key=lambda axis: -estimate(strides[axis]))


def as_box(count: Dim, shape: Sequence[Dim], strides: Sequence[Dim]) -> Box | None:
    """The view as a dynamic slice, if each stride divides the next larger, up to `count`."""
    steps = [(strides[axis], shape[axis]) for axis in moving_axes(shape, strides)]
    if not steps or steps[-1][0] != 1:
        steps.append((1, 1))
    grid = []
    for stride, _ in steps:
        if not divides(stride, count):
            return None
        grid.append(count // stride)
        count = stride
    return Box(tuple(grid), tuple(size for _, size in steps))


def is_box_at(count: int, shape: Sequence[int], strides: Sequence[int], offset: int) -> bool:
    """Whether the view is a dynamic slice that, at `offset`, fits the grid along every axis."""
    box: Any = as_box(count, shape, strides)
    if box is None:
        return False
    for size, length in zip(box.grid[::-1], box.block[::-1], strict=True):
        offset, first = divmod(offset, size)
        if first + length > size:
            return False
    return True


@lowering(ZEROS)
def zeros(out: Out) -> Value:
    return ops.full(out.type, 0)


@lowering(READ)
def read(
    out: Out, storage: Value, layout: Sizes, strides: Sizes, offset: Offset, is_box: bool
) -> Value:
    shape = out.shape
    axes = moving_axes(shape, strides)
    flat = _in_memory(storage, layout)
    box = _box_in(storage, shape, strides, is_box)
    if box is None:
        block = _read_irregular(flat, [(shape[axis], strides[axis]) for axis in axes], offset)
    elif isinstance(offset, int):
        block = ops.slice_box(ops.reshape(flat, box.grid), box.start(offset), box.block)
    else:
        starts = box.runtime_start(offset.value)
        block = prims.read_box(ops.reshape(flat, box.grid), *starts, shape=box.block)
    block = ops.reshape(block, (shape[axis] for axis in axes))
    return ops.broadcast(ops.transpose(block, ops.inverse_order(axes)), shape, sorted(axes))


@lowering(WRITE)
def write(
    out: Out,
    storage: Value,
    layout: Sizes,
    update: Value,
    strides: Sizes,
    offset: Offset,
    is_box: bool,
) -> Value:
    shape = update.shape
    axes = moving_axes(shape, strides)
    # Where an axis has stride 0, every element along it is the same one.
    once = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    block = _flatten(ops.slice_box(update, [0] * len(shape), once), strides)
    flat = _in_memory(storage, layout)
    box = _box_in(storage, shape, strides, is_box)
    if box is None:
        places = _places([(shape[axis], strides[axis]) for axis in axes], offset)
        flat = prims.scatter(flat, ops.flatten(places), block, accumulate=False)
    else:
        if isinstance(offset, int):
            starts = [ops.scalar(first, DType.i64) for first in box.start(offset)]
        else:
            starts = box.runtime_start(offset.value)
        flat = prims.write_box(ops.reshape(flat, box.grid), ops.reshape(block, box.block), *starts)
    kept = moving_axes(storage.shape, layout)
    in_order = ops.reshape(flat, (storage.shape[axis] for axis in kept))
    return ops.reshape(ops.transpose(in_order, ops.inverse_order(kept)), storage.shape)


def gathered(storage: Value, layout: Sizes, steps: list[tuple[Dim, Dim]], offset: Offset) -> Value:
    """Reads `(size, stride)` axes in a way that assumes nothing of them."""
    return prims.gather(_in_memory(storage, layout), _places(steps, offset))


def can_reinterpret(held: DType, seen: DType) -> bool:
    return held.part.bits == seen.part.bits and DType.i1 not in (held, seen)


@lowering(REINTERPRET)
def reinterpret(out: Out, storage: Value, layout: Sizes) -> Value:
    """The same bytes, as a vector of another dtype."""
    flat = _in_memory(storage, layout)
    if flat.dtype.is_complex:
        flat = ops.flatten(complexes.as_pairs(flat))
    if flat.dtype is not out.dtype.part:
        flat = prims.bitcast(flat, dtype=out.dtype.part)
    return (
        complexes.from_pairs(ops.reshape(flat, (*out.shape, 2))) if out.dtype.is_complex else flat
    )


def _box_in(storage: Value, shape: Sizes, strides: Sizes, is_box: bool) -> Box | None:
    count, axes = storage.size, moving_axes(shape, strides)
    length = product(shape[axis] for axis in axes)
    has_no_gaps = all(
        strides[axis] == product(shape[inner] for inner in axes[at + 1 :])
        for at, axis in enumerate(axes)
    )
    # A flat buffer of many tensors stays flat: a reshape between two writes costs a copy of it all.
    if has_no_gaps and (storage.rank == 1 or not is_box):
        return Box((count,), (length,))
    return as_box(count, shape, strides) if is_box else None


def _in_memory(storage: Value, layout: Sizes) -> Value:
    strides = [layout[axis] for axis in moving_axes(storage.shape, layout)]
    for outer, inner in itertools.pairwise(strides):
        if not (divides(inner, outer) or assume_less(inner, outer + 1)):
            raise Unsupported(f"the order of the strides {list(layout)} is not known")
    return _flatten(storage, layout)


def _flatten(x: Value, strides: Sizes) -> Value:
    """The elements in the order in which they lie in the storage."""
    axes = moving_axes(x.shape, strides)
    squeezed = ops.reshape(x, (x.shape[axis] for axis in sorted(axes)))
    return ops.flatten(ops.transpose(squeezed, (sorted(axes).index(axis) for axis in axes)))


def _read_irregular(flat: Value, steps: list[tuple[Dim, Dim]], offset: Offset) -> Value:
    """Reads `(size, stride)` axes by padding and reshaping, or by a gather if they overlap."""

    def span(first: int) -> Dim:
        return 1 + sum((size - 1) * stride for size, stride in steps[first:])

    if not all(assume_less(span(axis + 1), stride + 1) for axis, (_, stride) in enumerate(steps)):
        return prims.gather(flat, _places(steps, offset))
    if isinstance(offset, int):
        block = ops.narrow(flat, 0, offset, span(0))
    else:
        block = prims.read_box(flat, offset.value, shape=(span(0),))
    for axis, (size, stride) in enumerate(steps):
        block = ops.pad_end(block, -1, size * stride - span(axis))
        block = ops.reshape(block, (*block.shape[:-1], size, stride))
        block = ops.narrow(block, -1, 0, span(axis + 1))
    return block


def _places(steps: list[tuple[Dim, Dim]], offset: Offset) -> Value:
    shape = [size for size, _ in steps]
    places = cast(offset, DType.i64)
    for axis, (_, stride) in enumerate(steps):
        places = places + ops.iota(shape, axis) * cast(stride, DType.i64)
    return places
