"""Keeps PyTorch's tracer from assuming more of a size than the model does."""

from collections.abc import Iterator
from typing import Any

from pyxc.capture.core import tracing_internals
from pyxc.capture.ops import recurrent
from pyxc.lower.aten.pooling import overhang
from pyxc.support.interrupts import contextmanager


@contextmanager
def with_fewer_guards() -> Iterator[None]:
    with (
        tracing_internals.decomposing(recurrent.DECOMPOSITIONS),
        tracing_internals.pooled_sizes_from(_pooled_size),
        tracing_internals.strides_unguarded(),
    ):
        yield


def _pooled_size(
    size: Any, window: int, low: int, high: int, step: int, gap: int, ceil: bool
) -> Any:
    """PyTorch's formula branches on whether the last window starts inside the image."""
    reach = (window - 1) * gap + 1
    return (low + size + (overhang(reach, step, high) if ceil else high) - reach) // step + 1
