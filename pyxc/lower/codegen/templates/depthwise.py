"""The depthwise convolution template. Vectors run along the channels.

A tile of neighbouring pixels stays in registers, so one load of the image serves every window
that covers it. The tile is then spilled for the epilogue, as a matmul's is.
"""

import functools
from collections.abc import Sequence

from pyxc.errors import IRError
from pyxc.ir import prims
from pyxc.ir.dims import Dim, ceil_divide, surely_less
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node
from pyxc.ir.types import static
from pyxc.lower.codegen.loops.builder import Index
from pyxc.lower.codegen.loops.ir import Register, Space
from pyxc.lower.codegen.templates.rows import Rows
from pyxc.lower.codegen.templates.tasks import Blocks, likely
from pyxc.lower.fusion.access import Access

# It bounds the stack memory for a spilled tile, unless the epilogue needs whole rows.
_CHANNELS_IN_TASK = 256


def depthwise_tasks(rows: Rows, convolution: Node, task: Index) -> Dim:
    """Builds a kernel that starts with the convolution, and returns its number of tasks."""
    b, microkernel = rows.builder, _Microkernel(rows, convolution)
    (height, width), channels = convolution["positions"], static(rows.length)
    pixels, lanes = microkernel.pixels, microkernel.lanes
    pitch = channels if rows.reduces else min(channels, _CHANNELS_IN_TASK)
    lines = max(1, b.machine.elements_in_task // (likely(width) * pitch))
    line_blocks = Blocks(convolution.operands[0].shape[0] * height, lines)
    channel_blocks = Blocks(channels, pitch)
    start, stop, task = channel_blocks.take(b, task)
    first_line, last_line, _ = line_blocks.take(b, task)
    # The last vector overlaps the one before it, which may be in the block before this one.
    stack, base = b.buffer(DType.f32, pixels * (pitch + lanes), Space.PRIVATE), lanes - start
    with b.loop(first_line, last_line) as line, b.loop(0, b.size(width), pixels) as left:
        with b.loop(start, stop, lanes) as wanted:
            channel = b.minimum(wanted, channels - lanes) if channels % lanes else wanted
            for pixel, total in enumerate(microkernel.tile(line, left, channel)):
                b.store(stack, base + pixel * (pitch + lanes) + channel, total)
        with b.loop(0, b.minimum(b.size(width) - left, pixels)) as at:
            spilled = {convolution.result: (stack, base + at * (pitch + lanes))}
            rows.emit(line * b.size(width) + left + at, start, stop, spilled=spilled)
    return line_blocks.count * channel_blocks.count


class _Microkernel:
    """Computes one vector of channels, for some pixels of one line of the result."""

    def __init__(self, rows: Rows, convolution: Node) -> None:
        self._b, self._math, self._node = rows.builder, rows.math, convolution
        (self._image, image), (self._taps, taps) = map(rows.operand, convolution.operands)
        sizes = (each.size for each in convolution.operands)
        if [image, taps] != list(map(Access.whole, sizes)):
            raise IRError("in a kernel, a convolution's operands must be contiguous")
        self._height, self._width, channels = convolution.operands[0].shape[1:]
        self._window = tuple(map(static, convolution.operands[1].shape[:2]))
        self._channels, machine = static(channels), rows.builder.machine
        # A matmul's tile is two registers wide. Here the others hold the image's columns.
        self.lanes = min(machine.tile_columns // 2, 1 << self._channels.bit_length() - 1)
        width = likely(convolution["positions"][1])
        self.pixels = -(-width // -(-width // machine.tile_rows))

    def tile(self, line: Index, left: Index, channel: Index) -> Sequence[Register]:
        b, math, channels = self._b, self._math, self._channels
        stride, dilation, low = (self._node[name] for name in ("stride", "dilation", "low"))
        lines, height = b.divisor(self._node["positions"][0]), b.size(self._height)
        top, first = line % lines * stride[0] - low[0], left * stride[1] - low[1]

        def taps_above(edge: Index) -> Index:
            count = (b.maximum(edge - top, 0) + dilation[0] - 1) // dilation[0]
            return b.minimum(count, self._window[0])

        def step(tap_row: Index, totals: Sequence[Register]) -> Sequence[Register]:
            row = line // lines * height + top + tap_row * dilation[0]
            start = row * b.size(self._width) * channels + channel
            read = functools.cache(functools.partial(self._column, start, first))
            for tap in range(self._window[1]):
                place = (tap_row * self._window[1] + tap) * channels + channel
                weight = b.load(self._taps, place, self.lanes)
                xs = (read(at * stride[1] + tap * dilation[1]) for at in range(self.pixels))
                totals = [math.multiply_add(x, weight, t) for x, t in zip(xs, totals, strict=True)]
            return totals

        zeros = [math.constant(0, DType.f32, self.lanes)] * self.pixels
        return b.fold(taps_above(0), taps_above(height), 1, zeros, step)

    def _column(self, start: Index, first: Index, at: int) -> Register:
        """The image's column `first + at`, or zeros if that is padding."""
        b, math, column = self._b, self._math, first + at
        width, stride, low = (self._node[name][1] for name in ("positions", "stride", "low"))
        last_tile = (ceil_divide(width, self.pixels) - 1) * self.pixels
        if at >= low and surely_less(last_tile * stride - low + at, self._width):
            return b.load(self._image, start + column * self._channels, self.lanes)
        nearest = b.minimum(b.maximum(column, 0), b.size(self._width - 1))
        x = b.load(self._image, start + nearest * self._channels, self.lanes)
        is_inside = math.apply(prims.equal, *map(math.from_index, (nearest, column)))
        return math.apply(prims.select, is_inside, x, 0)
