"""Scaled dot-product attention and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dims import Dim
from pyxc.ir.graph import Value
from pyxc.ir.library.attention import Attention, Dropout
from pyxc.ir.shape_env import prefer_static
from pyxc.ir.types import static
from pyxc.lower.aten.axes import conformed
from pyxc.lower.aten.promotion import RuntimeScalar, cast, widen
from pyxc.lower.aten.registry import Out, aten, library, lowering, own_ops

_DROPPED = (
    "Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor counter, float chance, "
    "bool causal, float scale"
)
library.define("rng_counter(Tensor like) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
library.define(f"dropped_attention({_DROPPED}) -> (Tensor result, Tensor log_total)")
library.define(
    f"dropped_attention_backward(Tensor grad, Tensor result, Tensor log_total, {_DROPPED})"
    " -> (Tensor, Tensor, Tensor)"
)
RNG_COUNTER = own_ops.rng_counter.default
DROPPED = own_ops.dropped_attention.default
DROPPED_BACKWARD = own_ops.dropped_attention_backward.default


def _scale(query: Value, scale: float | None) -> float:
    return 1 / math.sqrt(static(query.shape[-1])) if scale is None else scale


def _group_size(query: Value, key: Value, value: Value) -> Dim:
    """How many heads of queries share each head of keys and values."""
    size = query.shape[1] // key.shape[1]
    if key.shape[:2] != value.shape[:2] or query.shape[:2] != (key.shape[0], key.shape[1] * size):
        raise Unsupported("queries, keys and values do not match in batch size or heads")
    return size


def _for_each_query_head(x: Value, group: Dim) -> Value:
    return ops.repeat_interleave(x, 1, group)


def _stacked(x: Value, group: Dim) -> Value:
    """Stacks the rows of the heads in each group, so that one matmul serves them all."""
    return ops.reshape(x, (x.shape[0], x.shape[1] // group, group * x.shape[2], x.shape[3]))


@lowering(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    out: Out,
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value]:
    value = conformed(value, (*key.shape[:-1], value.shape[-1]))
    group = _group_size(query, key, value)
    if causal:
        # The causal mask depends on a row's index, so the heads cannot be stacked.
        key, value, group = _for_each_query_head(key, group), _for_each_query_head(value, group), 1
    query = widen(query)
    if scale is None and not isinstance(width := query.shape[-1], int):
        prefer_static(width)
        query, scale = query * prims.rsqrt(cast(width, query.dtype)), 1.0
    operands = [_stacked(query, group), widen(key), widen(value)]
    if mask is not None:
        bias = ops.broadcast_to(cast(mask, out.math), (*query.shape[:-1], key.shape[-2]))
        operands.append(_stacked(bias, group))
    result, log_total = prims.attention.apply(*operands, scale=_scale(query, scale), causal=causal)
    return [ops.reshape(cast(result, out.dtype), out.shape), ops.reshape(log_total, out.shape[:-1])]


@lowering(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(
    out: Out,
    grad: Value,
    query: Value,
    key: Value,
    value: Value,
    result: Value,
    log_total: Value,
    dropout: float,
    causal: bool,
    mask: Value | None,
    scale: float | None,
) -> list[Value]:
    group, heads = _group_size(query, key, value), key.shape[:2]
    given = [widen(grad), widen(result), log_total, widen(query)]
    given += [_for_each_query_head(widen(each), group) for each in (key, value)]
    if mask is not None:
        given.append(ops.broadcast_to(cast(mask, out.math), (*query.shape[:-1], key.shape[-2])))
    grad_query, *shared = prims.attention_gradient.apply(
        *given, scale=_scale(query, scale), causal=causal
    )
    if group != 1:
        shared = [ops.sum_(ops.reshape(x, (*heads, group, *x.shape[2:])), [2]) for x in shared]
    return [cast(each, out.dtype) for each in (grad_query, *shared)]


@lowering(RNG_COUNTER, uses_rng=True)
def rng_counter(out: Out, like: Value, seed: RuntimeScalar, offset: RuntimeScalar) -> Value:
    """A call's seed and offset as a tensor, from which the backward pass draws the mask again."""
    return ops.concatenate([ops.unsqueeze(each.value, 0) for each in (seed, offset)], 0)


def _with_dropout(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    counter: Value,
    chance: float,
    causal: bool,
    scale: float,
) -> Attention:
    seed, offset = (ops.reshape(ops.narrow(counter, 0, at, 1), ()) for at in range(2))
    bias = None if bias is None else ops.broadcast_to(bias, (*query.shape[:-1], key.shape[-2]))
    return Attention(query, key, value, bias, scale, causal, Dropout(chance, seed, offset))


@lowering(DROPPED)
def dropped_attention(out: Out, *given: Any) -> Sequence[Value]:
    return _with_dropout(*given).forward()


@lowering(DROPPED_BACKWARD)
def dropped_attention_backward(out: Out, *given: Any) -> Sequence[Value]:
    return _with_dropout(*given[3:]).backward(*given[:3])
