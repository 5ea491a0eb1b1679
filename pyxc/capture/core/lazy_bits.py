"""PyTorch's conjugate and negative bits, which a view's reader must apply to its data.

The dispatcher resolves them for every op but a few, such as `clone` and `mm`.
"""

from collections.abc import Sequence
from typing import Any

import torch

from pyxc.capture.core import torch_internals
from pyxc.lower.aten.schemas import Overload


def reach(op: Overload) -> bool:
    return any(torch_internals.has_kernel(op.name(), key) for key in ("Conjugate", "Negative"))


def are_set(tensor: torch.Tensor) -> bool:
    return tensor.is_neg() or tensor.is_conj()


def are_set_in(values: Sequence[Any]) -> bool:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_neg() or value.is_conj():
                return True
        elif isinstance(value, list) and are_set_in(value):
            return True
    return False


def as_stored(tensor: torch.Tensor) -> torch.Tensor:
    """A view of the same memory with neither bit."""
    view = tensor.detach()
    torch_internals.set_lazy_bits(view, is_conj=False, is_neg=False)
    return view


def applied(like: torch.Tensor, plain: torch.Tensor) -> torch.Tensor:
    """`plain`, conjugated and negated as the bits of `like` say."""
    plain = plain.conj_physical() if like.is_conj() else plain
    return -plain if like.is_neg() else plain


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    return applied(tensor, as_stored(tensor)) if are_set(tensor) else tensor
