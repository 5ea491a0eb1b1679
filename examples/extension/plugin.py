"""Extends pyxc from outside: a decomposition, a lowering and a pass.

Both ops stand for kernels that pyxc cannot see into, as those in C++ or Triton are.
"""

import numpy as np
import torch

from pyxc import extend
from pyxc.extend import prims


@torch.library.custom_op("example::swiglu", mutates_args=())
def swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, value = np.split(x.detach().numpy(), 2, axis=-1)
    return torch.from_numpy(gate / (1 + np.exp(-gate)) * value)


@swiglu.register_fake
def _(x):
    return x.new_empty((*x.shape[:-1], x.shape[-1] // 2))


@extend.register_decomposition(swiglu)
def _(x):
    half = x.shape[-1] // 2
    return torch.nn.functional.silu(x[..., :half]) * x[..., half:]


@torch.library.custom_op("example::soft_cap", mutates_args=())
def soft_cap(x: torch.Tensor, cap: float) -> torch.Tensor:
    return torch.from_numpy(cap * np.tanh(x.detach().numpy() / cap))


@soft_cap.register_fake
def _(x, cap):
    return torch.empty_like(x)


@extend.register_lowering(soft_cap, dynamic_scalars=["cap"])
def _(x, cap):
    wide = prims.convert(x, dtype=cap.dtype)
    return prims.convert(cap * prims.tanh(wide / cap), dtype=x.dtype)


@extend.register_pass
def drop_abs_of_exp(graph):
    """Drops the absolute value of an exponential, which is never negative."""

    def rule(node):
        if node.op is prims.abs_ and node.operands[0].made_by(prims.exp):
            return node.operands[0]
        return None

    return extend.rewrite(graph, rule)
