"""The ways in which a workgroup multiplies tiles: with scalar units, or on tensor cores.

In each, a thread holds a vector of the result for each of its `rows` and `columns`.
"""

import abc
import math
from collections.abc import Iterator, Sequence

from pyxc.ir import prims
from pyxc.ir.dtypes import DType
from pyxc.lower.codegen.loops.arithmetic import Arithmetic
from pyxc.lower.codegen.loops.builder import Builder, Index
from pyxc.lower.codegen.loops.ir import Register, Space
from pyxc.lower.codegen.loops.subgroups import WARP_SIZE
from pyxc.lower.codegen.templates.gpu.teams import Registers
from pyxc.lower.codegen.templates.gpu.tiles import Factor, Layout, SharedTile
from pyxc.lower.machines import Tile


class Core(abc.ABC):
    """`dtype` is that of the tiles in shared memory. Totals are in the order of `places`."""

    # What a tile's sizes must be a multiple of.
    grain: int
    rows: list[Index]
    # The neighbouring threads that hold one row, if the tile is one warp wide on tensor cores.
    threads_in_row: int

    def __init__(self, b: Builder, tile: Tile, dtype: DType) -> None:
        self.b, self.math, self.tile, self.dtype = b, Arithmetic(b), tile, dtype
        self.threads = self.threads_for(tile)

    @staticmethod
    @abc.abstractmethod
    def threads_for(tile: Tile) -> int: ...

    @staticmethod
    @abc.abstractmethod
    def layout(factor: Factor, outer: int, depth: int) -> Layout: ...

    @abc.abstractmethod
    def columns(self, width: int) -> tuple[list[Index], int]:
        """Where each vector of a row starts in a result of this width, and its lanes."""

    @abc.abstractmethod
    def as_left(self, values: Registers) -> SharedTile | Registers:
        """Makes a whole tile of results the left factor of a product, after the next barrier."""

    @abc.abstractmethod
    def multiply(
        self, left: SharedTile | Registers, right: SharedTile, totals: Registers
    ) -> Registers: ...

    def places(self, width: int) -> Iterator[tuple[Index, Index]]:
        columns, _ = self.columns(width)
        return ((row, column) for row in self.rows for column in columns)

    def zeros(self, width: int) -> list[Register]:
        dtype, (columns, lanes) = (
            DType.f32 if self.dtype.is_half else self.dtype,
            self.columns(width),
        )
        return [self.math.constant(0, dtype, lanes)] * (len(self.rows) * len(columns))

    def by_row(self, values: Registers) -> list[list[Register]]:
        count = len(values) // len(self.rows)
        return [list(values[first : first + count]) for first in range(0, len(values), count)]


class ScalarCore(Core):
    """Each step adds the outer product of a few vectors from either tile."""

    grain = 8

    def __init__(self, b: Builder, tile: Tile, dtype: DType) -> None:
        super().__init__(b, tile, dtype)
        self.threads_in_row, self._thread = tile.across, b.index("thread_id")
        self._tops, self._height = self._vectors(self._thread // tile.across, tile.down, tile.rows)
        self.rows = [top + below for top in self._tops for below in range(self._height)]

    @staticmethod
    def threads_for(tile: Tile) -> int:
        return tile.down * tile.across

    @staticmethod
    def layout(factor: Factor, outer: int, depth: int) -> Layout:
        is_transposed = factor.is_depth_minor and outer > ScalarCore.grain
        return Layout(outer, depth, False, 4 * is_transposed)

    def _vectors(self, number: Index, threads: int, size: int) -> tuple[list[Index], int]:
        """Neighbouring threads have neighbouring vectors, which lie in different banks."""
        lanes = math.gcd(size // threads, self.b.machine.map_lanes)
        return [number * lanes + first for first in range(0, size, threads * lanes)], lanes

    def columns(self, width: int) -> tuple[list[Index], int]:
        return self._vectors(self._thread % self.tile.across, self.tile.across, width)

    def as_left(self, values: Registers) -> SharedTile:
        b, layout = self.b, Layout(self.tile.rows, self.tile.columns, False, 0)
        tile = SharedTile(b.buffer(self.dtype, layout.size, Space.SHARED), 0, layout)
        (columns, lanes), rows = self.columns(layout.depth), self.by_row(values)
        for number, top in enumerate(self._tops):
            block = rows[number * self._height :][: self._height]
            for column, vectors in zip(columns, zip(*block, strict=True), strict=True):
                for lane in range(lanes):
                    turned = b.pack([self.math.extract(each, lane) for each in vectors])
                    b.store(tile.buffer, tile.offset(top, column + lane), turned)
        return tile

    def multiply(
        self, left: SharedTile | Registers, right: SharedTile, totals: Registers
    ) -> Registers:
        assert isinstance(left, SharedTile)
        b, math_, depth = self.b, self.math, right.layout.depth
        columns, lanes = self.columns(right.layout.outer)
        unroll = b.machine.max_unroll

        def steps(first: Index, totals: Registers) -> Registers:
            for k in (first + more for more in range(unroll)):
                down = [b.load(left.buffer, left.offset(x, k), self._height) for x in self._tops]
                ys = [b.load(right.buffer, right.offset(each, k), lanes) for each in columns]
                xs = (math_.extract(each, lane) for each in down for lane in range(each.lanes))
                pairs = ((x, y) for x in (math_.broadcast(each, lanes) for each in xs) for y in ys)
                totals = [math_.multiply_add(*xy, t) for xy, t in zip(pairs, totals, strict=True)]
            return totals

        return b.fold(0, depth, unroll, totals, steps)


class TensorCore(Core):
    """Each warp multiplies blocks of 16 x 16 by blocks of 16 x 8, and accumulates in `f32`."""

    grain = 16
    threads_in_row = 4

    def __init__(self, b: Builder, tile: Tile, dtype: DType) -> None:
        super().__init__(b, tile, dtype)
        thread = b.index("thread_id")
        self._lane, self._warp = thread % WARP_SIZE, thread // WARP_SIZE
        height = tile.rows // tile.down
        self._tops = [self._warp // tile.across * height + each for each in range(0, height, 16)]
        self.rows = [top + self._lane // 4 + half for top in self._tops for half in (0, 8)]

    @staticmethod
    def threads_for(tile: Tile) -> int:
        return tile.down * tile.across * WARP_SIZE

    @staticmethod
    def layout(factor: Factor, outer: int, depth: int) -> Layout:
        """That of global memory, since a fragment can be transposed as it is loaded."""
        return Layout(outer, depth, factor.is_depth_minor, 8)

    def _lefts(self, width: int, step: int) -> list[Index]:
        share = width // self.tile.across
        first = self._warp % self.tile.across * share
        return [first + each for each in range(0, share, step)]

    def columns(self, width: int) -> tuple[list[Index], int]:
        return [each + self._lane % 4 * 2 for each in self._lefts(width, 8)], 2

    def as_left(self, values: Registers) -> Registers:
        """They stay in registers, since a result's layout is that of a left fragment."""
        return [self.math.convert(each, self.dtype) for each in values]

    def _fragments(self, tile: SharedTile, outer: Index, depth: int, is_left: bool) -> Register:
        """Four blocks of 8 x 8. Each lane gives the address of one line of one block."""
        minor, major, line = self._lane // 8 % 2 * 8, self._lane // 16 * 8, self._lane % 8
        down, along = (minor, major) if is_left else (major, minor)
        down, along = (down + line, along) if tile.layout.is_depth_minor else (down, along + line)
        offset, result = tile.offset(outer + down, depth + along), Register(self.dtype, 8)
        is_turned = not tile.layout.is_depth_minor
        return self.b.emit("load_fragments", result, tile.buffer, offset, attribute=is_turned)

    def _left_fragments(self, left: SharedTile | Registers, depth: int) -> Sequence[Register]:
        if isinstance(left, SharedTile):
            return [self._fragments(left, top, depth, is_left=True) for top in self._tops]
        rows, at = self.by_row(left), depth // 8
        pairs = zip(rows[::2], rows[1::2], strict=True)
        return [self.b.pack([up[at], low[at], up[at + 1], low[at + 1]]) for up, low in pairs]

    def multiply(
        self, left: SharedTile | Registers, right: SharedTile, totals: Registers
    ) -> Registers:
        b, extract, rows = self.b, self.math.extract, self.by_row(totals)
        pairs = zip(rows[::2], rows[1::2], strict=True)
        blocks = [list(map(b.pack, zip(*pair, strict=True))) for pair in pairs]
        for depth in range(0, right.layout.depth, 256 // self.dtype.bits):
            xs = self._left_fragments(left, depth)
            for number, column in enumerate(self._lefts(right.layout.outer, 16)):
                both = self._fragments(right, column, depth, is_left=False)
                ys = (extract(both, first, both.lanes // 2) for first in (0, both.lanes // 2))
                for at, y in enumerate(ys, 2 * number):
                    for x, sums in zip(xs, blocks, strict=True):
                        sums[at] = b.emit("mma", Register(DType.f32, 4), x, y, sums[at])
        return [extract(each, first, 2) for sums in blocks for first in (0, 2) for each in sums]


class Tf32Core(TensorCore):
    """The same for `f32`, rounded to TF32. A block is half as deep, and is loaded by elements."""

    @staticmethod
    def layout(factor: Factor, outer: int, depth: int) -> Layout:
        return Layout(outer, depth, factor.is_depth_minor, 4 if factor.is_depth_minor else 8)

    def _fragments(self, tile: SharedTile, outer: Index, depth: int, is_left: bool) -> Register:
        math_, corners = self.math, [(0, 0), (8, 0), (0, 4), (8, 4)]
        first = outer + self._lane // 4, depth + self._lane % 4
        offsets = [
            tile.offset(first[0] + down, first[1] + along)
            for down, along in (corners if is_left else sorted(corners))
        ]
        x = self.b.gather(tile.buffer, offsets)
        # The hardware cuts off 13 bits, so adding half of that rounds to nearest.
        raised = math_.apply(prims.add, math_.bitcast(x, DType.i32), 1 << 12)
        is_finite = math_.apply(prims.less, math_.apply(prims.abs_, x), math.inf)
        return math_.apply(prims.select, is_finite, math_.bitcast(raised, DType.f32), x)


def candidates(
    factors: Sequence[Factor],
    scalar_tiles: Sequence[Tile],
    mma_tiles: Sequence[Tile],
    allows_tf32: bool = False,
) -> Iterator[tuple[type[Core], DType, Sequence[Tile]]]:
    """The kinds of core that can multiply the factors, the faster first, with their tiles."""
    dtype, *others = {each.buffer.dtype for each in factors}
    if not others and (dtype.is_half or (allows_tf32 and dtype is DType.f32)):
        yield TensorCore if dtype.is_half else Tf32Core, dtype, mma_tiles
    yield ScalarCore, DType.f64 if dtype is DType.f64 else DType.f32, scalar_tiles
