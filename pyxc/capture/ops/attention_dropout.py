"""Attention with dropout as one call, which saves neither its weights nor its mask."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyxc.capture.core import lazy_bits, torch_internals
from pyxc.capture.core.storage import is_on_device
from pyxc.capture.recording.recorder import Recorder
from pyxc.ir.library import threefry
from pyxc.lower.aten.attention import DROPPED, DROPPED_BACKWARD, RNG_COUNTER
from pyxc.lower.aten.registry import library, required_lowering

# With fewer scores for each head, storing them costs less than drawing the mask three times.
MIN_SCORES = 512 * 512
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def is_supported(tensors: Sequence[Tensor], chance: float, is_causal: bool) -> bool:
    """`tensors` are the query, the key, the value and any mask. PyTorch takes the other calls."""
    if not (0 < chance < 1 and torch_internals.allows_own_ops(tensors)):
        return False
    (query, key, value, *mask), dtypes = (
        [torch_internals.example_layout(each)[part] for each in tensors] for part in (0, 2)
    )
    if not len(query) == len(key) == len(value) == 4:
        return False
    scores = (*query[:3], key[2])
    fits = all(
        len(each) <= 4 and all(n in (1, m) for n, m in zip(each[::-1], scores[::-1], strict=False))
        for each in mask
    )
    return (
        scores[2] * scores[3] >= MIN_SCORES
        and (query[:2], query[3], key[:3]) == (key[:2], key[3], value[:3])
        and 0 not in (*query, *value)
        and len(set(dtypes[:3])) == 1
        and dtypes[0] in _DTYPES
        and fits
        and not any(
            is_causal or x.requires_grad or x.dtype not in (torch.bool, dtypes[0])
            for x in tensors[3:]
        )
        and all(map(is_on_device, tensors))
        and not lazy_bits.are_set_in(tensors)
    )


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    chance: float,
    is_causal: bool,
    scale: float | None,
) -> Any:
    scale = 1 / math.sqrt(int(query.shape[-1])) if scale is None else scale
    counter = RNG_COUNTER(query.new_zeros(()))
    wide = (None if each is None else each.float() for each in (query, key, value, bias))
    result = _Attention.apply(*wide, counter, chance, is_causal, scale)  # type: ignore[no-untyped-call]
    return result.to(query.dtype)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> Any:
        result, log_total = DROPPED(*given)
        ctx.save_for_backward(result, log_total, *given[:5])
        ctx.settings = given[5:]
        # The caller may write to it, since PyTorch's own formula does not save its result.
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        is_final = torch_internals.allows_own_ops(grads) and not torch.is_grad_enabled()
        backward = DROPPED_BACKWARD if is_final else _gradients
        return *backward(*grads, *ctx.saved_tensors, *ctx.settings), *[None] * 5


def _weights(
    query: Tensor,
    key: Tensor,
    bias: Tensor | None,
    counter: Tensor,
    chance: float,
    is_causal: bool,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The softmax, its log-sum-exp, and dropout's factors."""
    scores = query @ key.mT * scale
    scores = scores if bias is None else scores + bias
    if is_causal:
        is_hidden = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(is_hidden, -math.inf)
    is_kept = torch.from_numpy(threefry.kept(scores.numel(), chance, *counter.tolist()))
    factors = is_kept.view(scores.shape).to(scores.device, scores.dtype) / (1 - chance)
    log_total = scores.detach().logsumexp(-1).nan_to_num(math.nan, math.inf, 0)
    return torch.ops.aten._safe_softmax(scores, -1), log_total, factors


def _results(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """It serves replay."""
    weights, log_total, factors = _weights(query, key, *rest)
    return (weights * factors) @ value, log_total


def _gradients(
    grad: Tensor, _: Tensor, __: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    """It serves replay, and second derivatives."""
    weights, _, factors = _weights(query, key, *rest)
    terms = grad @ value.mT * factors * weights
    grad_scores = (terms - weights * terms.sum(-1, keepdim=True)) * rest[-1]
    return grad_scores @ key, grad_scores.mT @ query, (weights * factors).mT @ grad


def _result_types(query: Tensor, _: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return query.new_empty(*query.shape[:3], value.shape[3]), query.new_empty(query.shape[:3])


library.impl(DROPPED, _results, "CPU")
library.impl(DROPPED, _result_types, "Meta")
library.impl(DROPPED_BACKWARD, _gradients, "CPU")
library.impl(DROPPED_BACKWARD, lambda *x: tuple(e.new_empty(e.shape) for e in x[3:6]), "Meta")
library.impl(RNG_COUNTER, lambda like: like.new_empty(2, dtype=torch.int64), "Meta")

OWN_KERNELS = {
    op: Recorder(op, required_lowering(op)) for op in (RNG_COUNTER, DROPPED, DROPPED_BACKWARD)
}
