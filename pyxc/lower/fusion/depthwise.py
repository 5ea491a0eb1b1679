"""Finds a depthwise convolution, which arrives as a sum over the patches of a padded image."""

from collections.abc import Callable

from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Node, Value
from pyxc.ir.types import static
from pyxc.lower.fusion import expressions
from pyxc.lower.fusion.materializer import Materializer
from pyxc.lower.fusion.support import can_fuse

# The kernel unrolls each row of the window.
_MAX_WINDOW_WIDTH = 32


def lower_depthwise(
    memory: Materializer, total: Node, expression_of: Callable[[Value], Value]
) -> Value | None:
    """The fused expression for a `reduce_sum`, if it is such a convolution in one or two axes."""
    found = _factors(total)
    if found is None:
        return None
    patches, taps = found
    image, low = _unpadded(patches.operands[0])
    if not isinstance(image.shape[-1], int) or patches["window"][-1] > _MAX_WINDOW_WIDTH:
        return None
    # A sequence is an image of one row.
    row = (1,) * (4 - image.rank)
    x, weights = (memory.contiguous(expression_of(each)) for each in (image, taps))
    result = prims.depthwise_convolution(
        prims.reshape(x, shape=(image.shape[0], *row, *image.shape[1:])),
        prims.reshape(weights, shape=(*row, *taps.shape)),
        positions=(*row, *total.result.shape[1:-1]),
        stride=(*row, *patches["stride"]),
        dilation=(*row, *patches["dilation"]),
        low=(*[0] * len(row), *low),
    )
    return expressions.load(memory.schedule.materialize(result))


def _factors(total: Node) -> tuple[Node, Value] | None:
    """The patches, and the taps as `[*window, channels]`."""
    terms, rank = total.operands[0], total.result.rank
    product = terms.made_by(prims.mul)
    if not product or terms.dtype is not DType.f32 or rank not in (3, 4):
        return None
    window = tuple(range(rank - 1, terms.rank - 1))
    for first, second in (product.operands, product.operands[::-1]):
        patches, taps = first.made_by(prims.patches), second.made_by(prims.broadcast)
        if patches and taps and patches.operands[0].rank == rank and total["axes"] == window:
            return (
                (patches, taps.operands[0]) if taps["axes"] == (*window, terms.rank - 1) else None
            )
    return None


def _unpadded(image: Value) -> tuple[Value, list[int]]:
    """The image inside a border of zeros, and the width of that border before each spatial axis."""
    pad = image.made_by(prims.pad)
    if (
        pad
        and ops.splat_of(pad.operands[1]) == 0
        and not any(pad["between"])
        and all(isinstance(each, int) for each in pad["low"])
        and all(pad.operands[0].shape[axis] == image.shape[axis] for axis in (0, -1))
        and can_fuse(pad)
    ):
        return pad.operands[0], list(map(static, pad["low"][1:-1]))
    return image, [0] * (image.rank - 2)
