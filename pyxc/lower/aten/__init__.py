"""Lowerings from ATen ops to primitives, a file per op family."""

from pyxc.lower.aten import (  # noqa: F401  (importing a family registers its lowerings)
    activations,
    arithmetic,
    attention,
    convolution,
    creation,
    indexing,
    logic,
    losses,
    matmul,
    normalization,
    pooling,
    random,
    reductions,
    resize,
    shapes,
    strided,
)
from pyxc.lower.aten.registry import lower_aten, lowering_for

__all__ = ["lower_aten", "lowering_for"]
