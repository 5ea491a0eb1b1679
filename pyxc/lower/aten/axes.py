"""Reading ATen's conventions for axes and per-axis arguments."""

from collections.abc import Sequence

from pyxc.ir import ops
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Value
from pyxc.ir.shape_env import require_equal


def axes_of(x: Value, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes that a `dim` argument names. None or an empty list names all; a scalar has none."""
    listed = [dims] if isinstance(dims, int) else dims
    if not listed or x.rank == 0:
        return tuple(range(x.rank))
    return tuple(sorted(dim % x.rank for dim in listed))


def at_least_1d(x: Value) -> Value:
    return x if x.rank else ops.reshape(x, [1])


def conformed(x: Value, shape: Sequence[Dim]) -> Value:
    """`x` with the sizes that the CPU kernel demands of it. PyTorch's trace checks only some."""
    if x.rank != len(shape) or all(isinstance(size, int) for size in (*x.shape, *shape)):
        return x
    for have, need in zip(x.shape, shape, strict=True):
        require_equal(have, need)
    return ops.restated(x, shape)


def per_axis(values: Sequence[int], count: int) -> tuple[int, ...]:
    """A stride, padding or the like: one entry stands for every axis."""
    return tuple(values) * count if len(values) == 1 else tuple(values)


def along_channels(vector: Value, like: Value) -> Value:
    return ops.broadcast(conformed(vector, like.shape[1:2]), like.shape, [1])
