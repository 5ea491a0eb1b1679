"""The `out=` forms of factories, which take their dtype from the tensor that they fill."""

from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.recording import allocation
from pyxc.lower.aten import schemas
from pyxc.lower.aten.registry import aten
from pyxc.lower.aten.schemas import Overload

# These fill a tensor of any shape that has the right number of elements.
_SEQUENCES = (aten.arange, aten.range, aten.linspace, aten.logspace)


def _filling(op: Overload) -> Callable[..., torch.Tensor]:
    factory = op.overloadpacket

    def kernel(*args: Any, out: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        # The dispatcher drops arguments that have their defaults, which picks another overload.
        count = sum(not each.is_keyword for each in schemas.arguments(op))
        given = schemas.in_order(op, args, kwargs)[:count]
        made = factory(*given, **kwargs, dtype=out.dtype, device=out.device)
        if factory in _SEQUENCES and made.numel() == out.numel():
            made = made.view(out.shape)
        elif made.shape != out.shape:
            allocation.resize(out, made.shape, made.stride())
        return out.copy_(made)

    return kernel


KERNELS = {
    op: _filling(op)
    for factory in (*_SEQUENCES, aten.eye, aten.randperm, aten.tril_indices, aten.triu_indices)
    for op in (getattr(factory, name) for name in factory.overloads() if "out" in name)
}
