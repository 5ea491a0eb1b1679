"""Convolution and its gradients."""

from collections.abc import Sequence
from typing import Any

from pyxc.ir import ops, prims
from pyxc.ir.dims import surely_less
from pyxc.ir.graph import Value
from pyxc.ir.shape_env import prefer_static
from pyxc.ir.types import Shape, static
from pyxc.lower.aten.axes import along_channels, per_axis
from pyxc.lower.aten.phases import transposed_by_phases
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering
from pyxc.lower.aten.shapes import pad_or_crop

Sizes = Sequence[int]


def _settings(
    rank: int, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> dict[str, Any]:
    count = rank - 2
    return {
        "stride": per_axis(stride, count),
        "dilation": per_axis(dilation, count),
        "low": per_axis(padding, count),
        "high": per_axis(padding, count),
        "groups": groups,
    }


def _transposed(grad: Value, filters: Value, shape: Shape, settings: dict[str, Any]) -> Value:
    """The gradient of a convolution's image, which is also a transposed convolution."""
    groups, window = settings["groups"], filters.shape[2:]
    stride, padding, dilation = (settings[name] for name in ("stride", "low", "dilation"))
    is_fixed = all(isinstance(each, int) for each in (*stride, *padding, *dilation, *window))
    if is_fixed and groups == max(dilation) == 1 < max(stride):
        return transposed_by_phases(grad, filters, shape, stride, padding)
    by_group = ops.reshape(filters, (groups, filters.shape[0] // groups, *filters.shape[1:]))
    swapped = ops.flatten(ops.swap_axes(by_group, 1, 2), 0, 2)
    flipped = prims.reverse(swapped, axes=tuple(range(2, filters.rank)))
    low, high = [], []
    for axis, size in enumerate(shape[2:]):
        reach = (window[axis] - 1) * settings["dilation"][axis]
        spread = (grad.shape[2 + axis] - 1) * settings["stride"][axis] + 1
        low.append(reach - settings["low"][axis])
        high.append(size + settings["low"][axis] - spread)
    gaps = [step - 1 for step in settings["stride"]]
    if all(surely_less(-1, each) for each in low):
        spaced = ops.pad(grad, 0, [0, 0, *low], [0, 0, *high], [0, 0, *gaps])
    else:
        spaced = ops.pad(grad, 0, [0] * grad.rank, [0] * grad.rank, [0, 0, *gaps])
        spaced = pad_or_crop(spaced, cast(0, grad.dtype), [0, 0, *low], [0, 0, *high])
    return prims.convolution(
        spaced, flipped, **_settings(grad.rank, [1], [0], settings["dilation"], groups)
    )


@lowering(aten.convolution.default)
def convolution(
    out: Out,
    x: Value,
    filters: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Value:
    if out.type.is_empty:
        # PyTorch then skips its window check, and an input with no channels gives a result with
        # none.
        return ops.full(out.type, 0)
    prefer_static(*filters.shape[2:])
    x, filters = widen(x), widen(filters)
    if not (is_transposed or all(isinstance(each, int) for each in padding)):
        # The padding "same" follows the size of the window.
        margins = [0, 0, *per_axis(padding, x.rank - 2)]
        x, padding = ops.pad(x, 0, margins, margins), [0]
    settings = _settings(x.rank, stride, padding, dilation, groups)
    if is_transposed:
        y = _transposed(x, filters, out.shape, settings)
    else:
        y = ops.restated(prims.convolution(x, filters, **settings), out.shape)
    return cast(y if bias is None else y + along_channels(widen(bias), y), out.dtype)


@lowering(aten.convolution_backward.default)
def convolution_backward(
    out: Out,
    grad: Value,
    x: Value,
    filters: Value,
    bias_shape: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value]:
    if x.type.is_empty:
        return [ops.full(each, 0) for each in out.types]
    grad, x, filters = widen(grad), widen(x), widen(filters)
    settings = _settings(x.rank, stride, padding, dilation, groups)
    if is_transposed:
        grad_x = prims.convolution(grad, filters, **settings)
        # Output padding can make room for window positions that the input does not have.
        spare = [have - need for have, need in zip(grad_x.shape, x.shape, strict=True)]
        grad_x = ops.slice_box(grad_x, [0] * x.rank, x.shape)
        image, result_grad = grad, ops.pad(x, 0, [0] * x.rank, spare)
    else:
        grad_x = _transposed(grad, filters, x.shape, settings)
        (expected,) = prims.convolution.infer([x.type, filters.type], settings)
        image, result_grad = x, ops.restated(grad, expected.shape)
    window = tuple(map(static, filters.shape[2:]))
    grads = [
        grad_x,
        prims.filter_gradient(image, result_grad, window=window, **settings),
        ops.sum_(grad, ops.other_axes(grad.rank, [1])),
    ]
    return [
        cast(each, out.dtype) for each, is_wanted in zip(grads, wanted, strict=True) if is_wanted
    ]
