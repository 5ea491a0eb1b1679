"""Writes `flex_attention` out as ATen calls, in which a later pass finds attention again."""

import math
from typing import Any

import torch

from pyxc.capture.core import torch_internals
from pyxc.ir import ops


def inline_flex_attention(module: torch.fx.GraphModule) -> None:
    """Dynamo's graph gets a call that AOTAutograd traces through."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            calls = [x for x in each.graph.nodes if str(x.target) == "flex_attention"]
            for node in (x for x in calls if x.op == "call_function"):
                node.target = _written_out
                each.recompile()


def _written_out(query: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
    result, *statistics = torch_internals.dense_flex_attention(query, *args, **kwargs)
    # The result lies in memory as the query does.
    _, strides, _ = torch_internals.example_layout(query)
    order = sorted(range(query.dim()), key=lambda axis: -(strides[axis] or math.inf))
    return result.permute(order).contiguous().permute(ops.inverse_order(order)), *statistics
