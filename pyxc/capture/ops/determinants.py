"""The CPU LU-factors a contiguous matrix's transpose, and `det`'s gradient relies on that."""

from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.recording.recorder import Recorder
from pyxc.lower.aten.registry import aten, required_lowering
from pyxc.lower.aten.schemas import Overload

OPS = (aten._linalg_det.default, aten._linalg_slogdet.default)


def kernel(op: Overload) -> Callable[[torch.Tensor], Any]:
    record = Recorder(op, required_lowering(op))
    return lambda a: record(a.mT if _is_turned(a) else a)


def decomposition(op: Overload) -> Callable[[torch.Tensor], Any]:
    """Puts the transposition in a captured graph."""
    return lambda a: op(a.mT) if _is_turned(a) else NotImplemented


def _is_turned(a: torch.Tensor) -> bool:
    is_square = a.dim() >= 2 and a.shape[-1] == a.shape[-2]
    return is_square and a.is_contiguous() and not (a.mT.is_contiguous() or a.is_complex())
