"""Mixed precision: `torch.autocast("pyxc")`, and `GradScaler`'s two ops."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from pyxc.capture.core import arguments, torch_internals
from pyxc.capture.core.storage import NAME, is_on_device
from pyxc.lower.aten import schemas
from pyxc.lower.aten.schemas import Overload

DTYPES = [torch.bfloat16, torch.float16]


class Policy(NamedTuple):
    """The ops that have a kernel under PyTorch's `key` are cast. Those in no set run in float32."""

    key: str
    lower_precision: Collection[str]
    widest_operand: Collection[str]
    # These are asked for a float32 result, unless the caller names a dtype.
    float32_result: Collection[str] = ()
    refused: Collection[str] = ()


CPU = Policy(
    "AutocastCPU",
    lower_precision="""
    mm bmm addmm addbmm baddbmm matmul linear linalg_vecdot prelu mkldnn_rnn_layer
    conv1d conv2d conv3d _convolution conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    scaled_dot_product_attention _native_multi_head_attention
    """.split(),
    widest_operand=("cat", "stack", "index_copy"),
)
CUDA = Policy(
    "AutocastCUDA",
    lower_precision="""
    mm mv bmm addmm addmv addr addbmm baddbmm matmul einsum chain_matmul linalg_multi_dot linear
    linalg_vecdot prelu convolution _convolution conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d conv_transpose3d cudnn_convolution cudnn_convolution_transpose
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell
    scaled_dot_product_attention _scaled_dot_product_flash_attention
    """.split(),
    widest_operand="""
    addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add
    """.split(),
    float32_result="""
    sum prod cumsum cumprod softmax log_softmax norm linalg_vector_norm linalg_matrix_norm
    """.split(),
    refused=("binary_cross_entropy",),
)
_policy = CPU
# The overloads that take a dtype, for those that do not.
_WITH_DTYPE = {
    torch.ops.aten.norm.Scalar: torch.ops.aten.norm.ScalarOpt_dtype,
    torch.ops.aten.norm.ScalarOpt_dim: torch.ops.aten.norm.ScalarOpt_dim_dtype,
}


def follow(policy: Policy) -> None:
    """Call it before the device is registered."""
    global _policy
    _policy = policy


def kernels() -> Iterator[tuple[Overload, Callable[..., Any]]]:
    for name in torch_internals.all_op_names():
        if name.startswith("aten::") and torch_internals.has_kernel(name, _policy.key):
            op = schemas.overload_named(name.replace("::", "."))
            yield op, _kernel(op)


def _kernel(op: Overload) -> Callable[..., Any]:
    name = schemas.qualified_name(op).removeprefix("aten::")
    if name in _policy.refused:
        return functools.partial(_refuse, name)
    if name in _policy.float32_result:
        return functools.partial(_call_for_float32, op)
    if name in _policy.widest_operand:
        return functools.partial(_cast_and_call, op, _widest)
    if name in _policy.lower_precision:
        return functools.partial(_cast_and_call, op, lambda _: torch.get_autocast_dtype(NAME))
    return functools.partial(_cast_and_call, op, lambda _: torch.float32)


def _widest(values: Sequence[Any]) -> torch.dtype:
    lower = torch.get_autocast_dtype(NAME)
    dtypes = {each.dtype for each in arguments.tensors_in(values) if _is_eligible(each)}
    return lower if dtypes <= {lower} else torch.float32


def _cast_and_call(
    op: Overload, choose: Callable[[Sequence[Any]], torch.dtype], /, *args: Any, **kwargs: Any
) -> Any:
    values = schemas.in_order(op, args, kwargs)
    dtype = choose(values)
    with torch_internals.below_autocast():
        cast = arguments.map_tensors(lambda x: x.to(dtype) if _is_eligible(x) else x, values)
        return arguments.call(op, cast)


def _call_for_float32(op: Overload, /, *args: Any, **kwargs: Any) -> Any:
    values = schemas.in_order(op, args, kwargs)
    if _is_eligible(values[0]):
        if op in _WITH_DTYPE:
            op, values = _WITH_DTYPE[op], [*values, None]
        at = schemas.argument_names(op).index("dtype")
        values[at] = torch.float32 if values[at] is None else values[at]
    with torch_internals.below_autocast():
        return arguments.call(op, values)


def _refuse(name: str, /, *args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        f"{name} is unsafe to autocast, as on CUDA; use {name}_with_logits, "
        "or call it with autocast disabled"
    )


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
