"""Tiles of a product's factors in shared memory, and how a workgroup copies them there."""

from collections.abc import Callable
from typing import NamedTuple

from pyxc.ir import prims
from pyxc.ir.dims import Dim, divides
from pyxc.ir.dtypes import DType
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Buffer, Register, factor_of
from pyxc.lower.codegen.templates.addressing import lanes_dividing, offset_of
from pyxc.lower.codegen.templates.gpu.teams import gpu_of
from pyxc.lower.fusion.access import Runs, inner_stride

_VECTOR_BITS = 128
_MIN_ASYNC_BITS = 32


class Factor(NamedTuple):
    """A matrix in global memory. Its `depth` axis is K, and its `outer` one is the result's."""

    buffer: Buffer
    start: Index
    outer: Runs
    depth: Runs
    outer_size: Dim
    depth_size: Dim

    @property
    def is_depth_minor(self) -> bool:
        return inner_stride(self.depth) == 1 or inner_stride(self.outer) != 1


class Layout(NamedTuple):
    """Each line along the minor axis ends in `padding`, which spreads lines over the banks."""

    outer: int
    depth: int
    is_depth_minor: bool
    padding: int

    @property
    def pitch(self) -> int:
        return (self.depth if self.is_depth_minor else self.outer) + self.padding

    @property
    def size(self) -> int:
        return (self.outer if self.is_depth_minor else self.depth) * self.pitch


class SharedTile(NamedTuple):
    buffer: Buffer
    start: Index
    layout: Layout

    def offset(self, outer: Index, depth: Index) -> Index:
        line, place = (outer, depth) if self.layout.is_depth_minor else (depth, outer)
        return self.start + line * self.layout.pitch + place


def start_copy(
    b: Builder, threads: int, factor: Factor, corner: tuple[Index, Index], tile: SharedTile
) -> Callable[[], None]:
    """Issues a tile's loads, and returns what completes the copy. Work in between hides them.

    Past the factor's depth the tile gets zeros, and past its outer size it repeats the last line.
    """
    layout, is_depth_minor = tile.layout, factor.is_depth_minor
    runs, extent = (factor.depth, layout.depth) if is_depth_minor else (factor.outer, layout.outer)
    widest = _VECTOR_BITS // max(factor.buffer.dtype.bits, tile.buffer.dtype.bits)
    lanes = lanes_dividing([runs[-1].size], widest) if inner_stride(runs) == 1 else 1
    count, in_line = layout.outer * layout.depth // lanes, extent // lanes
    thread, endings = b.index("thread_id"), []
    for first in range(0, count, threads):
        is_partial = first + threads > count
        number = b.minimum(thread + first, count - 1) if is_partial else thread + first
        line, place = number // in_line, number % in_line * lanes
        if threads % in_line == 0 and not is_partial:
            # So that a thread's vectors differ by constant offsets.
            line, place = thread // in_line + first // in_line, thread % in_line * lanes
        is_ours = Arithmetic(b).is_less(thread, count - first) if is_partial else None
        within = (line, place) if is_depth_minor else (place, line)
        endings.append(_start_vector(b, factor, corner, tile, within, lanes, is_ours))

    def complete() -> None:
        for ending in filter(None, endings):
            ending()
        if None in endings:
            b.effect("await_copies")

    return complete


def _start_vector(
    b: Builder,
    factor: Factor,
    corner: tuple[Index, Index],
    tile: SharedTile,
    within: tuple[Index, Index],
    lanes: int,
    is_ours: Register | None,
) -> Callable[[], None] | None:
    """Returns what stores the vector, unless the hardware copies it."""
    math, layout = Arithmetic(b), tile.layout
    outer, depth, is_inside = corner[0] + within[0], corner[1] + within[1], None
    outer_lanes, depth_lanes = (1, lanes) if factor.is_depth_minor else (lanes, 1)
    if not divides(layout.outer, factor.outer_size):
        outer = b.minimum(outer, b.size(factor.outer_size) - outer_lanes)
    if not divides(layout.depth, factor.depth_size):
        is_inside = math.is_less(depth, b.size(factor.depth_size))
        depth = b.minimum(depth, b.size(factor.depth_size) - depth_lanes)
    source = factor.start + offset_of(b, factor.outer, outer)
    source += offset_of(b, factor.depth, depth)
    target, dtype = tile.offset(*within), tile.buffer.dtype
    is_straight = layout.is_depth_minor == factor.is_depth_minor
    is_plain = is_straight and dtype is factor.buffer.dtype and factor_of(source) % lanes == 0
    if is_plain and gpu_of(b.machine).has_async_copy and lanes * dtype.bits >= _MIN_ASYNC_BITS:
        flag = is_inside or math.constant(True, DType.i1)
        with b.when(is_ours):
            operands = tile.buffer, target, factor.buffer, source, flag
            b.effect("async_copy", *operands, attribute=lanes)
        return None
    loaded = b.load(factor.buffer, source, lanes)

    def store() -> None:
        value = math.convert(loaded, dtype)
        value = math.apply(prims.select, is_inside, value, 0) if is_inside else value
        parts = [value] if is_straight else [math.extract(value, at) for at in range(lanes)]
        with b.when(is_ours):
            for at, part in enumerate(parts):
                b.store(tile.buffer, target + at * layout.pitch, part)

    return store
