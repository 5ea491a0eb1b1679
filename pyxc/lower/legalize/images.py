"""Legalizes convolution and pooling: channels last, and convolutions as matmuls (im2col).

IREE runs a channels-first convolution about 50 times slower than PyTorch does.
"""

import math
from collections.abc import Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.dtypes import DType, Number
from pyxc.ir.graph import Graph, Node, Value
from pyxc.ir.rewrite import Replacement, on, rewrite


def convolutions_as_matmuls(graph: Graph) -> Graph:
    """Multiplies a matrix of channels-last patches by the filters."""
    return rewrite(
        graph,
        _depthwise_as_sum,
        _depthwise_gradient_as_sum,
        convolution_as_matmul,
        _filter_gradient_as_matmul,
    )


def expand_filter_gradient(graph: Graph) -> Graph:
    """Multiplies the result's gradient by a matrix of patches, and leaves convolutions whole."""
    return rewrite(graph, _filter_gradient_as_matmul)


def expand_max_pool(graph: Graph) -> Graph:
    """Reduces over channels-last patches."""
    return rewrite(graph, _max_pool_as_reduction)


def _patches(node: Node, images: Value, window: Sequence[Dim], fill: Number) -> Value:
    """`[batch, *positions, *window, channels]`, from channels-first images."""
    padded = ops.pad(
        ops.move_axis(images, 1, -1), fill, [0, *node["low"], 0], [0, *node["high"], 0]
    )
    steps = {"stride": node["stride"], "dilation": node["dilation"]}
    if not all(isinstance(size, int) for size in window):
        return _gathered_patches(padded, window, **steps)
    if product(window) != 1:
        return prims.patches(padded, window=tuple(window), **steps)
    positions = [
        (size - 1) // by + 1 for size, by in zip(padded.shape[1:-1], node["stride"], strict=True)
    ]
    shape = (padded.shape[0], *positions, padded.shape[-1])
    picked = ops.slice_box(padded, [0] * padded.rank, shape, (1, *node["stride"], 1))
    return ops.reshape(picked, (*shape[:-1], *window, shape[-1]))


def _gathered_patches(
    x: Value, window: Sequence[Dim], stride: Sequence[int], dilation: Sequence[int]
) -> Value:
    """What `prims.patches` gives, for a window whose size is symbolic."""
    axes = list(zip(x.shape[1:-1], window, stride, dilation, strict=True))
    positions = [(size - (taps - 1) * gap - 1) // step + 1 for size, taps, step, gap in axes]
    shape = (x.shape[0], *positions, *window)
    rows = ops.iota(shape, 0)
    for axis, (size, _, step, gap) in enumerate(axes, start=1):
        along = ops.iota(shape, axis) * step + ops.iota(shape, axis + len(axes)) * gap
        rows = rows * ops.scalar(size, DType.i64) + along
    return prims.gather(ops.flatten(x, 0, x.rank - 1), rows)


def _patch_matrices(node: Node, window: Sequence[Dim]) -> Value:
    """`[groups, pixels, window * channels]`, without the first axis if there is one group."""
    images, groups = node.operands[0], node["groups"]
    patches = _patches(node, images, window, 0)
    pixels = product(patches.shape[: images.rank - 1])
    return _per_group(patches, pixels, product(window), groups)


def _per_group(x: Value, rows: Dim, inner: Dim, groups: int) -> Value:
    """Splits the channels, which are last, into groups, and makes a matrix of each."""
    width = x.shape[-1] // groups
    if groups == 1:
        return ops.reshape(x, (rows, inner * width))
    split = ops.reshape(x, (rows, inner, groups, width))
    return ops.reshape(ops.move_axis(split, 2, 0), (groups, rows, inner * width))


def _is_depthwise(node: Node, outputs: Dim) -> bool:
    """Whether each channel has one filter of its own, so that a matmul would have one column."""
    return bool(1 < node["groups"] == node.operands[0].shape[1] == outputs)


@on(prims.convolution)
def _depthwise_as_sum(node: Node) -> Replacement:
    images, filters = node.operands
    if not _is_depthwise(node, filters.shape[0]):
        return None
    patches = _patches(node, images, filters.shape[2:], 0)
    taps = ops.move_axis(ops.flatten(filters, 0, 2), 0, -1)
    return ops.move_axis(ops.sum_(patches * taps, range(images.rank - 1, patches.rank - 1)), -1, 1)


@on(prims.filter_gradient)
def _depthwise_gradient_as_sum(node: Node) -> Replacement:
    images, grad = node.operands
    if not _is_depthwise(node, grad.shape[1]):
        return None
    patches, pixels = _patches(node, images, node["window"], 0), range(images.rank - 1)
    spread = ops.broadcast(ops.move_axis(grad, 1, -1), patches.shape, [*pixels, patches.rank - 1])
    return ops.reshape(ops.move_axis(ops.sum_(patches * spread, pixels), -1, 0), node.result.shape)


@on(prims.convolution)
def convolution_as_matmul(node: Node) -> Replacement:
    filters, groups = node.operands[1], node["groups"]
    batch, channels, *space = node.result.shape
    patches = _patch_matrices(node, filters.shape[2:])
    by_output = (*patches.shape[:-2], channels // groups, patches.shape[-1])
    weights = ops.swap_axes(ops.reshape(ops.move_axis(filters, 1, -1), by_output))
    pixels = ops.move_axis(prims.matmul(patches, weights), -2, 0)
    return ops.move_axis(ops.reshape(pixels, (batch, *space, channels)), -1, 1)


@on(prims.filter_gradient)
def _filter_gradient_as_matmul(node: Node) -> Replacement:
    outputs, channels, *window = node.result.shape
    patches = _patch_matrices(node, node["window"])
    grad = _per_group(ops.move_axis(node.operands[1], 1, -1), patches.shape[-2], 1, node["groups"])
    if math.prod(node["window"]) == 1:
        by_output = prims.matmul(ops.swap_axes(grad), patches)
    else:
        # A kernel reads its left operand in place, and would copy the patches if they came second.
        by_output = ops.swap_axes(prims.matmul(ops.swap_axes(patches), grad))
    return ops.move_axis(ops.reshape(by_output, (outputs, *window, channels)), -1, 1)


@on(prims.max_pool)
def _max_pool_as_reduction(node: Node) -> Replacement:
    (images,), window = node.operands, node["window"]
    count = product(images.shape[2:])
    numbers = ops.reshape(prims.iota(size=count, dtype=DType.i64), (1, 1, *images.shape[2:]))
    values = _patches(node, images, window, images.dtype.lowest)
    places = _patches(node, numbers, window, -1)
    axes = range(images.rank - 1, values.rank - 1)
    peak = ops.reduce(prims.reduce_max, values, axes)
    at_peak = ops.equal(
        values, ops.broadcast(peak, values.shape, ops.other_axes(values.rank, axes))
    )
    # The highest score wins: the last NaN if there is one, else the first peak.
    last = ops.scalar(count - 1, DType.i64)
    scores = ops.where(at_peak & (places >= 0), last - places, -1)
    scores = ops.where(ops.is_nan(values), places + last + 1, scores)
    best = ops.reduce(prims.reduce_max, scores, axes)
    place = ops.where(best > last, best - last - 1, last - best)
    return [ops.move_axis(peak, -1, 1), ops.move_axis(place, -1, 1)]
