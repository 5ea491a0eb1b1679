"""Mixed precision: `torch.autocast("pyxc")` with the CPU's policy, and `GradScaler`'s two ops."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from pyxc.capture.core import arguments, torch_internals
from pyxc.capture.core.storage import NAME, is_on_device
from pyxc.lower.aten import schemas
from pyxc.lower.aten.schemas import Overload

DTYPES = [torch.bfloat16, torch.float16]

# Of the ops that the CPU's autocast handles, these two sets are those that do not run in float32.
_LOWER_PRECISION = frozenset(
    """
    mm bmm addmm addbmm baddbmm matmul linear linalg_vecdot prelu mkldnn_rnn_layer
    conv1d conv2d conv3d _convolution conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    scaled_dot_product_attention _native_multi_head_attention
    """.split()
)
_WIDEST_OPERAND = frozenset({"cat", "stack", "index_copy"})


def kernels() -> Iterator[tuple[Overload, Callable[..., Any]]]:
    for name in torch_internals.all_op_names():
        if name.startswith("aten::") and torch_internals.has_kernel(name, "AutocastCPU"):
            op = schemas.overload_named(name.replace("::", "."))
            yield op, functools.partial(_cast_and_call, op)


def _cast_and_call(op: Overload, *args: Any, **kwargs: Any) -> Any:
    name = schemas.qualified_name(op).removeprefix("aten::")
    values = schemas.in_order(op, args, kwargs)
    dtype = torch.get_autocast_dtype(NAME)
    if name in _WIDEST_OPERAND:
        dtypes = {each.dtype for each in arguments.tensors_in(values) if _is_eligible(each)}
        dtype = dtype if dtypes <= {dtype} else torch.float32
    elif name not in _LOWER_PRECISION:
        dtype = torch.float32
    with torch_internals.below_autocast():
        cast = arguments.map_tensors(lambda x: x.to(dtype) if _is_eligible(x) else x, values)
        return arguments.call(op, cast)


def _is_eligible(tensor: torch.Tensor) -> bool:
    return is_on_device(tensor) and tensor.is_floating_point() and tensor.dtype is not torch.float64


def unscale_and_check(
    grads: Sequence[torch.Tensor], found_inf: torch.Tensor, inverse_scale: torch.Tensor
) -> None:
    for grad in grads:
        found_inf.masked_fill_(~grad.isfinite().all(), 1.0)
        grad.mul_(inverse_scale.reshape(()))


def update_scale(
    scale: torch.Tensor,
    good_steps: torch.Tensor,
    found_inf: torch.Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> torch.Tensor:
    overflowed = found_inf.reshape(scale.shape) != 0
    is_due = (good_steps + 1 == interval).reshape(scale.shape)
    grown = scale * growth
    kept = torch.where(is_due & grown.isfinite(), grown, scale)
    good_steps.add_(1).masked_fill_((overflowed | is_due).reshape(good_steps.shape), 0)
    return scale.copy_(torch.where(overflowed, scale * backoff, kept))
