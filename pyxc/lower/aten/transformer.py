"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference."""

import math
from typing import NamedTuple

from pyxc.errors import Unsupported
from pyxc.ir import ops, prims
from pyxc.ir.dtypes import DType
from pyxc.ir.graph import Value
from pyxc.ir.types import static
from pyxc.lower.aten.activations import gelu, softmax
from pyxc.lower.aten.normalization import layer_norm
from pyxc.lower.aten.promotion import cast, widen
from pyxc.lower.aten.registry import Out, aten, lowering

# A mask of this type has a row for each sequence. Others broadcast to the scores.
_KEY_PADDING = 1


class _Linear(NamedTuple):
    weight: Value
    bias: Value

    def __call__(self, x: Value) -> Value:
        rows = prims.matmul(ops.flatten(widen(x), 0, 2), ops.swap_axes(widen(self.weight)))
        return ops.reshape(rows + widen(self.bias), (*x.shape[:2], self.bias.size))

    def third(self, which: int) -> "_Linear":
        width = self.bias.size // 3
        return _Linear(*(ops.narrow(each, 0, which * width, width) for each in self))


def _attend(
    sources: list[Value], heads: int, project: _Linear, mask: Value | None, mask_type: int | None
) -> tuple[Value, Value]:
    """The heads' results side by side, and their weights."""
    if any(each.type.is_empty for each in sources):
        raise Unsupported("it attends to nothing")
    batch, length, width = sources[0].shape
    query, key, value = (
        ops.swap_axes(
            ops.reshape(project.third(at)(x), (batch, length, heads, width // heads)), 1, 2
        )
        for at, x in enumerate(sources)
    )
    scores = ops.attention_scores(query, key, None, static(width // heads) ** -0.5, causal=False)
    if mask is not None:
        if mask.rank == 2 and mask_type == _KEY_PADDING:
            mask = ops.reshape(mask, (batch, 1, 1, length))
        scores = ops.where(cast(mask, DType.i1), -math.inf, scores)
    weights = softmax(Out((scores.type,)), scores, -1)
    return ops.flatten(ops.swap_axes(prims.matmul(weights, value), 1, 2), 2), weights


@lowering(aten._native_multi_head_attention.default)
def multi_head_attention(
    out: Out,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None,
    needs_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> list[Value]:
    project = _Linear(in_weight, in_bias)
    attended, weights = _attend([query, key, value], heads, project, mask, mask_type)
    results = [_Linear(out_weight, out_bias)(attended)]
    if needs_weights:
        results.append(ops.mean(weights, [1]) if averages_weights else weights)
    return [cast(each, out.dtype) for each in results]


def _normalized(x: Value, weight: Value, bias: Value, eps: float) -> Value:
    statistic = x.type.with_shape(x.shape[:-1])
    out = Out((x.type, statistic, statistic))
    return layer_norm(out, x, [static(x.shape[-1])], weight, bias, eps)[0]


@lowering(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(
    out: Out,
    x: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    uses_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Value,
    first_shift: Value,
    second_scale: Value,
    second_shift: Value,
    up_weight: Value,
    up_bias: Value,
    down_weight: Value,
    down_bias: Value,
    mask: Value | None,
    mask_type: int | None,
) -> Value:
    def attend(x: Value) -> Value:
        attended, _ = _attend([x] * 3, heads, _Linear(in_weight, in_bias), mask, mask_type)
        return _Linear(out_weight, out_bias)(attended)

    def feed_forward(x: Value) -> Value:
        wide = _Linear(up_weight, up_bias)(x)
        active = gelu(Out((wide.type,)), wide, "none") if uses_gelu else ops.maximum(wide, 0)
        return _Linear(down_weight, down_bias)(active)

    x = widen(x)
    blocks = [(attend, first_scale, first_shift), (feed_forward, second_scale, second_shift)]
    for block, scale, shift in blocks:
        if norm_first:
            x = x + block(_normalized(x, scale, shift, eps))
        else:
            x = _normalized(x + block(x), scale, shift, eps)
    return cast(x, out.dtype)
