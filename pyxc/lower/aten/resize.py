"""Resizing images."""

from collections.abc import Sequence

import numpy as np

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import static
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering


@lowering(
    aten.upsample_linear1d.default,
    aten.upsample_bilinear2d.default,
    aten.upsample_trilinear3d.default,
)
def upsample_linear(
    out: Out, x: Value, size: Sequence[int], align_corners: bool, *scales: float | None
) -> Value:
    if not x.dtype.is_float:
        raise Unsupported("the CPU resizes integer images in fixed point")
    x = widen(x)
    for axis, scale in reversed(list(enumerate(scales, start=2))):
        lines = ops.move_axis(x, axis, 0)
        resized = _interpolate(lines, static(out.shape[axis]), align_corners, scale)
        x = ops.move_axis(resized, 0, axis)
    return cast(x, out.dtype)


def _interpolate(lines: Value, count: int, align_corners: bool, scale: float | None) -> Value:
    """Resizes the first axis. Positions are rounded as the CPU kernel rounds them."""
    available, real = static(lines.shape[0]), lines.dtype.numpy.type
    if count == available:
        return lines
    steps = np.arange(count, dtype=real)
    if align_corners:
        positions = steps * (real(available - 1) / real(max(count - 1, 1)))
    else:
        ratio = real(1 / scale) if scale else real(available) / real(count)
        positions = np.maximum(ratio * (steps + real(0.5)) - real(0.5), 0)
    before = np.minimum(DType.i64.cast(positions), available - 1)
    share = prims.constant(value=lines.dtype.cast(np.clip(positions - before, 0, 1)))
    near, far = (
        prims.gather(lines, prims.constant(value=rows))
        for rows in (before, np.minimum(before + 1, available - 1))
    )
    return near * ops.broadcast(1 - share, near.shape, [0]) + far * ops.broadcast(
        share, far.shape, [0]
    )
