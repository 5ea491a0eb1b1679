"""Arithmetic on sizes and strides."""

import functools
import math
from collections.abc import Sequence

import torch

from pyxc.capture.core.storage import Layout
from pyxc.lower.aten.promotion import IR_DTYPES

# The most axes that a compiled tensor has. numpy allows 64, and lowerings add some.
MAX_RANK = 32


def is_compilable(shape: Sequence[int], dtype: torch.dtype) -> bool:
    return dtype in IR_DTYPES and len(shape) <= MAX_RANK


def layout_of(tensor: torch.Tensor) -> Layout:
    return tensor.shape, tensor.stride(), tensor.dtype


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return _contiguous_strides(tuple(shape))


@functools.lru_cache(maxsize=1024)
def _contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, count = [], 1
    for size in reversed(shape):
        strides.append(count)
        count *= size or 1
    return tuple(reversed(strides))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a view's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a view reaches each element of its span exactly once."""
    expected = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != expected:
            return 0 in shape
        expected *= size
    return True


def memory_order(layout: Layout | None) -> tuple[int, ...]:
    """The axes from the outermost to the innermost. Empty if they are in order already."""
    if layout is None or not is_dense(*layout[:2]):
        return ()
    shape, strides, _ = layout
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    moving = [axis for axis in order if shape[axis] > 1]
    return () if moving == sorted(moving) else tuple(order)


def fills(layout: Layout, size: int) -> bool:
    """Whether a view reaches each byte of a storage of `size` bytes exactly once."""
    shape, strides, dtype = layout
    return math.prod(shape) * dtype.itemsize == size and is_dense(shape, strides)
