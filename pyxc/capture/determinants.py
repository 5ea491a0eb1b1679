"""Kernels for the determinants, whose saved factors depend on the operand's strides."""

from collections.abc import Callable
from typing import Any

import torch

from pyxc.capture.recorder import Recorder
from pyxc.lower.aten.registry import required_lowering
from pyxc.lower.aten.schemas import Overload


def kernel(op: Overload) -> Callable[[torch.Tensor], Any]:
    """The CPU factors the transpose of a contiguous matrix, and the gradient counts on that."""
    record = Recorder(op, required_lowering(op))

    def determinant(a: torch.Tensor) -> Any:
        is_square = a.dim() >= 2 and a.shape[-1] == a.shape[-2]
        return record(a.mT if is_square and a.is_contiguous() and not a.is_complex() else a)

    return determinant
