"""3x3 convolutions by Winograd's F(2x2, 3x3): 16 products for a tile, in place of 36.

Along one axis, the pixels `d0..d3` and the taps `g0..g2` give two outputs from four products:

    m0 = (d0 - d2) * g0                    m1 = (d1 + d2) * (g0 + g1 + g2) / 2
    m3 = (d3 - d1) * g2                    m2 = (d2 - d1) * (g0 - g1 + g2) / 2
    y0 = m0 + m1 + m2                      y1 = m3 + m1 - m2

Each term of a transform is a strided view, so each transform fuses into one kernel. An output reads
only the pixels of its own window, which does not hold for larger tiles.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pyxc.ir import ops, prims
from pyxc.ir.analysis import Dependence, Source
from pyxc.ir.dims import ceil_divide, product
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite, unchanged, with_original
from pyxc.ir.types import static

# With fewer channels, the transforms' memory traffic costs more than the products save.
_MIN_CHANNELS, _MIN_CHANNELS_IN_CACHE = 128, 64
# With fewer tiles, so does reading the larger filters, or transforming them at each run.
_MIN_TILES, _MIN_TILES_FOR_NEW_FILTERS = 16, 512
# The transformed image and the products are four times the size of the image and of the result.
_MAX_ELEMENTS, _MAX_ELEMENTS_IN_CACHE = 32 << 20, 2 << 20


def convolutions_by_winograd(graph: Graph) -> Graph:
    """Computes wide 3x3 convolutions with Winograd's algorithm, as 16 matmuls."""
    sources = Dependence(graph)

    @on(prims.convolution)
    @with_original
    def by_winograd(node: Node, original: Node) -> Replacement:
        return _convolved(node) if _is_faster(original, sources) else None

    return rewrite(graph, by_winograd, in_regions=unchanged)


def _is_faster(node: Node, sources: Dependence) -> bool:
    (images, filters), result = node.operands, node.result
    is_dense = node["stride"] == node["dilation"] == (1, 1) and node["groups"] == 1
    is_fixed = images.type.is_static and result.type.is_static
    if not (is_dense and is_fixed and filters.shape[2:] == (3, 3) and result.dtype is DType.f32):
        return False
    batch, outputs, *space = map(static, result.shape)
    tiles = static(batch * product(ceil_divide(each, 2) for each in space))
    channels, is_new = static(images.shape[1]), sources[filters] is Source.INPUTS
    elements = 16 * tiles * (channels + outputs)
    fewest = _MIN_CHANNELS_IN_CACHE if elements <= _MAX_ELEMENTS_IN_CACHE else _MIN_CHANNELS
    return (
        min(channels, outputs) >= fewest
        and tiles >= (_MIN_TILES_FOR_NEW_FILTERS if is_new else _MIN_TILES)
        and elements <= _MAX_ELEMENTS
    )


def _convolved(node: Node) -> Value:
    images, filters = node.operands
    batch, outputs, *space = node.result.shape
    tiles = [ceil_divide(each, 2) for each in space]
    high = [each + static(size) % 2 for each, size in zip(node["high"], space, strict=True)]
    padded = ops.pad(ops.move_axis(images, 1, -1), 0, [0, *node["low"], 0], [0, *high, 0])
    # The transform reads each pixel 16 times, so a padded copy costs less than bounds tests.
    patches = prims.patches(prims.barrier(padded), window=(4, 4), stride=(2, 2), dilation=(1, 1))
    left = _transformed(ops.transpose(patches, (3, 4, 0, 1, 2, 5)), _IMAGE)
    right = _transformed(ops.transpose(filters, (2, 3, 1, 0)), _FILTER)
    products = prims.matmul(ops.flatten(left, 2, 5), right)
    results = _transformed(ops.reshape(products, (4, 4, batch, *tiles, outputs)), _RESULT)
    whole = (batch, *(2 * each for each in tiles), outputs)
    pixels = ops.reshape(ops.transpose(results, (2, 3, 0, 4, 1, 5)), whole)
    return ops.move_axis(ops.slice_box(pixels, [0] * 4, (batch, *space, outputs)), -1, 1)


class _Term(NamedTuple):
    """A slice of an axis, reversed if `step` is negative. Elements repeat to match `factors`."""

    start: int
    step: int
    length: int
    factors: Sequence[float]


_IMAGE = (_Term(0, 1, 4, (1, 1, 1, 1)), _Term(1, -1, 2, (-1, 1, -1, -1)))
_FILTER = (
    _Term(0, 1, 1, (1, 0.5, 0.5, 0)),
    _Term(1, 1, 1, (0, 0.5, -0.5, 0)),
    _Term(2, 1, 1, (0, 0.5, 0.5, 1)),
)
_RESULT = (_Term(0, 3, 2, (1, 1)), _Term(1, 1, 1, (1, 1)), _Term(2, 1, 1, (1, -1)))


def _transformed(x: Value, terms: Sequence[_Term]) -> Value:
    """Applies the terms along both of the first two axes."""

    def total(axis: int, part: Callable[[_Term], Value]) -> Value:
        return functools.reduce(operator.add, (_scaled(part(each), axis, each) for each in terms))

    return total(0, lambda row: total(1, lambda column: _picked(_picked(x, 0, row), 1, column)))


def _picked(x: Value, axis: int, term: _Term) -> Value:
    part = ops.narrow(x, axis, term.start, term.length, abs(term.step))
    part = prims.reverse(part, axes=(axis,)) if term.step < 0 else part
    return ops.repeat_interleave(part, axis, len(term.factors) // term.length)


def _scaled(x: Value, axis: int, term: _Term) -> Value:
    if set(term.factors) == {1}:
        return x
    factors = prims.constant(value=np.array(term.factors, np.float32))
    return x * ops.broadcast(factors, x.shape, [axis])
