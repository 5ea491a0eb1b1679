"""Kernels that decompose a call into other calls."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from pyxc.capture.core import lazy_bits, torch_internals
from pyxc.capture.core.storage import Layout, is_on_device
from pyxc.capture.ops import attention_dropout
from pyxc.capture.recording.operands import treat_as_weight
from pyxc.capture.recording.recorder import Recorder
from pyxc.lower.aten.registry import aten, required_lowering

Optional = torch.Tensor | None

_record_histc = Recorder(aten.histc.default, required_lowering(aten.histc.default))
_record_batch_norm = Recorder(
    aten.native_batch_norm.default, required_lowering(aten.native_batch_norm.default)
)
_record_linear = Recorder(aten.linear.default, required_lowering(aten.linear.default))
_unfused_linear = torch_internals.composite_kernel(aten.linear.default, "CompositeImplicitAutograd")
_record_layer_norm = Recorder(aten.layer_norm.default, required_lowering(aten.layer_norm.default))
_unfused_layer_norm = torch_internals.composite_kernel(
    aten.layer_norm.default, "CompositeImplicitAutograd"
)
_fused_attention = aten._scaled_dot_product_flash_attention_for_cpu.default
_record_attention = Recorder(_fused_attention, required_lowering(_fused_attention))
_unfused_attention = torch_internals.composite_kernel(
    aten.scaled_dot_product_attention.default, "CompositeImplicitAutograd"
)


def batch_norm(
    x: torch.Tensor,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    *rest: Any,
) -> Any:
    """In training, `native_batch_norm` writes running statistics, though its schema says not."""
    training = rest[0]
    if not training and mean is not None and variance is not None:
        treat_as_weight(mean)
        treat_as_weight(variance)
    if not training or (mean is None and variance is None):
        return _record_batch_norm(x, weight, bias, mean, variance, *rest)
    if mean is None or variance is None:
        raise ValueError("running_mean and running_var must either both be None or neither be None")
    functional = aten._native_batch_norm_legit_functional.default
    *results, new_mean, new_variance = functional(x, weight, bias, mean, variance, *rest)
    # Through `.data`, since autograd has saved these tensors and must not see a new version.
    mean.data.copy_(new_mean)
    variance.data.copy_(new_variance)
    return tuple(results)


def batch_norm_with_update(x: torch.Tensor, *rest: Any) -> Any:
    weight, bias, mean, variance, momentum, eps = rest
    results = batch_norm(x, weight, bias, mean, variance, True, momentum, eps)
    return *results, x.new_empty(0, dtype=torch.uint8)


def _biased(gates: torch.Tensor, bias: Optional) -> torch.Tensor:
    return gates if bias is None else gates + bias


def lstm_cell(
    from_input: torch.Tensor,
    from_hidden: torch.Tensor,
    cell: torch.Tensor,
    input_bias: Optional = None,
    hidden_bias: Optional = None,
) -> Any:
    """PyTorch expects every non-CPU device to have a fused cell. The last result is a workspace."""
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, keep, candidate, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


def gru_cell(
    from_input: torch.Tensor,
    from_hidden: torch.Tensor,
    hidden: torch.Tensor,
    input_bias: Optional = None,
    hidden_bias: Optional = None,
) -> Any:
    new, old = _biased(from_input, input_bias), _biased(from_hidden, hidden_bias)
    width = hidden.shape[1]
    gates = (new[:, : 2 * width] + old[:, : 2 * width]).sigmoid()
    reset, keep = gates.chunk(2, 1)
    candidate = (new[:, 2 * width :] + reset * old[:, 2 * width :]).tanh()
    return candidate + keep * (hidden - candidate), gates


_is_sparse = operator.attrgetter("is_sparse")


def linear(x: torch.Tensor, weight: torch.Tensor, bias: Optional = None) -> Any:
    """If no gradient is needed, records one call instead of a matmul and three views."""
    tensors = (x, weight) if bias is None else (x, weight, bias)
    is_usual = weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1])
    if is_usual and x.is_floating_point() and _may_record_at_once(tensors):
        return _record_linear(x, weight, bias)
    return _unfused_linear(x, weight, bias)


def layer_norm(
    x: torch.Tensor, shape: list[int], weight: Optional = None, bias: Optional = None, *rest: Any
) -> Any:
    """If no gradient is needed, skips the mean and rstd outputs, which would cost a tensor each."""
    if _may_record_at_once([each for each in (x, weight, bias) if each is not None]):
        return _record_layer_norm(x, shape, weight, bias, *rest)
    return _unfused_layer_norm(x, shape, weight, bias, *rest)


def _may_record_at_once(tensors: Sequence[torch.Tensor]) -> bool:
    if not torch_internals.goes_straight_to_device(tensors):
        return False
    return not (lazy_bits.are_set_in(tensors) or any(map(_is_sparse, tensors)))


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: Optional = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Keeps attention as one op where the CPU does, and with dropout if it is long."""
    tensors = [query, key, value] if attn_mask is None else [query, key, value, attn_mask]
    can_fuse = (
        all(map(is_on_device, tensors))
        and not (attn_mask is not None and (attn_mask.requires_grad or is_causal))
        # From torch 2.14 on the CPU fuses three axes too, by adding a fourth.
        and query.dim() == 4
        and query.numel() > 0
        and query.shape[:1] == key.shape[:1]
        and key.shape[:2] == value.shape[:2]
        and (attn_mask is None or attn_mask.dtype in (torch.bool, query.dtype))
        # `sdpa_kernel` sets this, and it is the usual way to a second derivative.
        and torch.backends.cuda.flash_sdp_enabled()
        and _cpu_fuses(tuple(map(torch_internals.example_layout, tensors)), dropout_p, enable_gqa)
    )
    drops = attention_dropout.is_supported(tensors, dropout_p, is_causal)
    if not (can_fuse or drops):
        return _unfused_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = query.new_full((), -math.inf).masked_fill(attn_mask, 0)
    if drops:
        return attention_dropout.attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale
        )
    fused = _record_attention if _may_record_at_once(tensors) else _fused_attention
    return fused(query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]


@functools.lru_cache(maxsize=1024)
def _cpu_fuses(tensors: tuple[Layout, ...], dropout: float, grouped: bool) -> bool:
    if len({dtype for _, _, dtype in tensors[:3]}) > 1:
        return False
    with torch_internals.plain_cpu():
        twins = [torch.empty_strided(*each[:2], dtype=each[2], device="cpu") for each in tensors]
        return torch_internals.uses_flash_attention(*twins, dropout_p=dropout, enable_gqa=grouped)


def chunk_cat_into(
    tensors: list[torch.Tensor], dim: int, chunks: int, *, out: torch.Tensor
) -> torch.Tensor:
    """FSDP widens its gradients here, and an `out=` of another dtype would fall back."""
    joined = aten._chunk_cat(tensors, dim, chunks)
    can_cast = torch.can_cast(joined.dtype, out.dtype)
    return torch.cat([joined.to(out.dtype) if can_cast else joined], out=out)


def histc(x: torch.Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    """Takes integers, as CUDA does. Mixtures of experts expect that of every device but the CPU."""
    if x.is_floating_point() or x.is_complex() or x.dtype is torch.bool:
        return _record_histc(x, bins, low, high)
    return _record_histc(x.double(), bins, low, high).to(x.dtype)
