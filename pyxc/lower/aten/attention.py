"""Scaled dot-product attention and its gradient."""

import math

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.graph import Value
from pyxc.ir.types import static
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering


def _scale(query: Value, scale: float | None) -> float:
    return 1 / math.sqrt(static(query.shape[-1])) if scale is None else scale


def _require_equal_heads(query: Value, key: Value) -> None:
    if query.shape[:2] != key.shape[:2]:
        raise Unsupported("queries and keys differ in batch size or number of heads")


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
    _require_equal_heads(query, key)
    operands = [widen(query), widen(key), widen(value)]
    if mask is not None:
        operands.append(ops.broadcast_to(cast(mask, out.math), (*query.shape[:-1], key.shape[-2])))
    result, log_total = prims.attention.apply(*operands, scale=_scale(query, scale), causal=causal)
    return [cast(result, out.dtype), log_total]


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
    _require_equal_heads(query, key)
    grad, query, key, value, result = map(widen, (grad, query, key, value, result))
    factor = _scale(query, scale)
    bias = None if mask is None else cast(mask, out.math)
    scores = ops.attention_scores(query, key, bias, factor, causal)
    weights = prims.exp(scores - ops.unsqueeze(log_total, -1))
    grad_weights = prims.matmul(grad, ops.swap_axes(value))
    grad_scores = weights * (grad_weights - ops.sum_(grad * result, [-1], keep=True)) * factor
    grads = [
        prims.matmul(grad_scores, key),
        prims.matmul(ops.swap_axes(grad_scores), query),
        prims.matmul(ops.swap_axes(weights), grad),
    ]
    return [cast(each, out.dtype) for each in grads]
