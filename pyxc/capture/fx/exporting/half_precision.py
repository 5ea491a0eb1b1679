"""How far a right result may lie from PyTorch's if the model computes in half precision.

Two right runs round differently, and a deep model magnifies that beyond any fixed tolerance. So
both are measured against a run in `float32`.
"""

from typing import Any

import torch

from pyxc.lower.aten.registry import aten

_HALVES = (torch.float16, torch.bfloat16)
_MARGIN = 3
# Of the largest value. Beyond this the comparison would show nothing.
_LOOSEST = 0.5


def is_used_by(graph_module: torch.fx.GraphModule) -> bool:
    graphs = (m.graph for m in graph_module.modules() if isinstance(m, torch.fx.GraphModule))
    values = (node.meta.get("val") for graph in graphs for node in graph.nodes)
    return any(isinstance(each, torch.Tensor) and each.dtype in _HALVES for each in values)


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in _HALVES:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALVES else value


def require_widenable(op: Any) -> None:
    if op in (aten.view.dtype, aten.view_copy.dtype):
        raise RuntimeError("the bits of a wider number mean something else")


def covers(got: torch.Tensor, wanted: torch.Tensor, wide: torch.Tensor) -> bool:
    """Whether `got` is about as near to the `float32` run's `wide` as PyTorch's `wanted` is."""
    if not wanted.is_floating_point() or wide.shape != wanted.shape:
        return False
    got, wanted, wide = got.double(), wanted.double(), wide.double()
    own_error, peak = (float(x.abs().nan_to_num(0, 0, 0).max()) for x in (wanted - wide, wide))
    allowed = min(_MARGIN * own_error, _LOOSEST * peak)
    is_near = torch.isclose(got, wide, 0, allowed, equal_nan=True)
    # Only the narrow runs may have overflowed.
    return bool((is_near | torch.isclose(got, wanted, 0, 0, equal_nan=True)).all())
