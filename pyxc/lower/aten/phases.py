"""A strided transposed convolution as ordinary ones, with no zeros between the image's pixels.

Along an axis, the result's pixel `i * stride + phase` is the sum over `m` of `image[i - m]` times
`taps[m * stride + phase]`. So each phase is a convolution of its own, and the phases with equally
many taps are the channels of one.
"""

from collections.abc import Sequence

from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim, product
from pyxc.ir.graph import Value
from pyxc.ir.types import Shape, static


def transposed_by_phases(
    image: Value, filters: Value, shape: Shape, stride: Sequence[int], padding: Sequence[int]
) -> Value:
    """`filters` are `[channels, outputs, *window]`, and the result has `shape`."""
    rank, window = len(stride), list(map(static, filters.shape[2:]))
    counts: list[Dim] = []
    for length, size, taps, step, low in zip(
        image.shape[2:], shape[2:], window, stride, padding, strict=True
    ):
        overhang = size + low - length * step
        # With symbolic sizes, leave room for the largest output padding.
        overhang = overhang if isinstance(overhang, int) else taps - low - 1
        counts.append(length + max(0, -(-overhang // step)))

    def joined(taps: Value, axis: int) -> Value:
        """`taps` has its first `axis` spatial axes split into taps and phases already."""
        if axis == rank:
            return _convolved(image, taps, counts)
        at, step = 2 + 2 * axis, stride[axis]
        shorter, longer_phases = divmod(window[axis], step)
        padded = ops.pad_end(taps, at, step - longer_phases)
        split = ops.reshape(padded, (*taps.shape[:at], shorter + 1, step, *taps.shape[at + 1 :]))
        parts = [
            joined(
                ops.narrow(ops.narrow(split, at, 0, count), at + 1, first, last - first), axis + 1
            )
            for count, first, last in (
                (shorter + 1, 0, longer_phases),
                (shorter, longer_phases, step),
            )
            if first < last
        ]
        return ops.concatenate(parts, at)

    whole = [count * step for count, step in zip(counts, stride, strict=True)]
    pixels = ops.reshape(joined(filters, 0), (shape[0], *whole, shape[1]))
    cropped = ops.slice_box(pixels, [0, *padding, 0], (shape[0], *shape[2:], shape[1]))
    return ops.move_axis(cropped, -1, 1)


def _convolved(image: Value, taps: Value, counts: Sequence[Dim]) -> Value:
    """Taps `[channels, outputs, taps, phases, ...]` give `[batch, count, phases, ..., outputs]`."""
    rank, (channels, outputs) = len(counts), taps.shape[:2]
    window, phases = taps.shape[2::2], taps.shape[3::2]
    shape = (image.shape[0], *counts, *phases, outputs)
    if taps.type.is_empty:
        result = ops.full(image.type.with_shape(shape), 0)
    else:
        ordered = ops.transpose(taps, [*range(3, taps.rank, 2), 1, 0, *range(2, taps.rank, 2)])
        stacked = ops.reshape(ordered, (product(phases) * outputs, channels, *window))
        convolved = prims.convolution(
            image,
            prims.reverse(stacked, axes=tuple(range(2, stacked.rank))),
            stride=(1,) * rank,
            dilation=(1,) * rank,
            low=tuple(static(size) - 1 for size in window),
            high=tuple(static(n - size) for n, size in zip(counts, image.shape[2:], strict=True)),
            groups=1,
        )
        result = ops.reshape(ops.move_axis(convolved, 1, -1), shape)
    interleaved = (axis + more for axis in range(1, rank + 1) for more in (0, rank))
    return ops.transpose(result, [0, *interleaved, result.rank - 1])
