"""Attention, its gradient, and the form of both that never stores the scores."""

from collections.abc import Callable, Sequence

import numpy as np

from pyxc.ir.dtypes import Array, DType, Kind
from pyxc.ir.graph import Graph
from pyxc.ir.primitive import primitive, require, require_kind, require_scalar_body
from pyxc.ir.prims.matmuls import matmul
from pyxc.ir.types import TensorType


def _scores(query: Array, key: Array, bias: Array | None, scale: float, causal: bool) -> Array:
    scores: Array = query @ key.mT * scale
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    return scores if bias is None else scores + bias


def _softmax_matmul(
    scores: Array, value: Array, is_safe: bool, factors: Array | int = 1
) -> tuple[Array, Array]:
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    peak[peak == -np.inf] = 0
    weights = np.exp(scores - peak)
    total = weights.sum(-1, keepdims=True)
    if is_safe:
        total[total == 0] = 1
    return (weights * factors) @ value / total, (peak + np.log(total))[..., 0]


def _attention(
    query: Array, key: Array, value: Array, bias: Array | None = None, *, scale: float, causal: bool
) -> tuple[Array, Array]:
    return _softmax_matmul(_scores(query, key, bias, scale, causal), value, is_safe=True)


@primitive(_attention)
def attention(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    bias: TensorType | None = None,
    *,
    scale: float,
    causal: bool,
) -> list[TensorType]:
    """`softmax(query @ key.T * scale + bias) @ value`, and each row's log-sum-exp.

    With `causal`, query `i` sees keys up to `i`. A row that sees no key gives zeros.
    """
    require_kind(query, Kind.FLOAT)
    require(key.rank >= 2, "keys must be [..., length, width]")
    scores = matmul.infer([query, key], {"transpose_y": True})[0]
    require(bias is None or bias == scores, f"the bias must be {scores}")
    return [matmul.infer([scores, value], {})[0], query.with_shape(query.shape[:-1])]


def _attention_gradient(
    grad: Array,
    result: Array,
    log_total: Array,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    *,
    scale: float,
    causal: bool,
) -> list[Array]:
    weights = np.exp(_scores(query, key, bias, scale, causal) - log_total[..., None])
    grad_scores = weights * (grad @ value.mT - (grad * result).sum(-1, keepdims=True)) * scale
    return [grad_scores @ key, grad_scores.mT @ query, weights.mT @ grad]


@primitive(_attention_gradient)
def attention_gradient(
    grad: TensorType,
    result: TensorType,
    log_total: TensorType,
    query: TensorType,
    key: TensorType,
    value: TensorType,
    bias: TensorType | None = None,
    *,
    scale: float,
    causal: bool,
) -> list[TensorType]:
    """The gradients of `attention`'s query, key and value, given its two results."""
    forward = attention.type_rule(query, key, value, bias, scale=scale, causal=causal)
    require(forward == [result, log_total], f"the results of attention must be {forward}")
    require(grad == result, f"the gradient must be {result}")
    return [query, key, value]


def _chained_matmul(
    *operands: Array,
    dots: int,
    values: int,
    body: Callable[..., Sequence[Array]],
    triangle: str = "",
    softmax: str = "",
    **_: bool,
) -> Sequence[Array]:
    products = [operands[2 * at] @ operands[2 * at + 1].mT for at in range(dots)]
    rows, columns = np.indices(shape := products[0].shape)[-2:]
    is_hidden = {"": False, "lower": columns > rows, "upper": columns < rows}[triangle]
    made = [np.broadcast_to(x, shape) for x in body(*products, *operands[2 * dots : -values])]
    weights = [np.where(is_hidden, -np.inf if softmax else 0, each) for each in made[:values]]
    if softmax:
        return _softmax_matmul(weights[0], operands[-1], softmax == "safe", *made[1:])
    return [each @ value for each, value in zip(weights, operands[-values:], strict=True)]


@primitive(_chained_matmul)
def chained_matmul(
    *operands: TensorType,
    dots: int,
    values: int,
    body: Graph,
    triangle: str = "",
    softmax: str = "",
    ranged: bool = False,
) -> list[TensorType]:
    """`body(x @ y.T, ..., side, ...) @ value`, for each result of an elementwise `body`.

    The operands are `dots` pairs of `x` and `y`, any side inputs, and `values` matrices. Weights
    outside the `lower` or `upper` triangle are 0. With `softmax`, the one weight is normalized
    along its rows, whose log-sum-exp follows. An empty row gives NaN if `plain`, zeros if `safe`.
    The body may then give a second result, a factor for the normalized weight, as dropout needs.
    If it is `ranged`, the last two side inputs give each row's first key and the one after its
    last. The others have no weight, and need not be read.
    """
    require(min(dots, values) > 0, "it needs a pair of factors and a value")
    require(2 * dots + values <= len(operands), f"it needs {2 * dots + values} operands")
    require(triangle in ("", "lower", "upper"), "the triangle must be lower or upper")
    require(softmax in ("", "plain", "safe"), "the softmax must be plain or safe")
    require(values == 1 or not softmax, "a softmax takes one value")
    require_kind(operands[0], Kind.FLOAT)
    pairs = (operands[2 * at : 2 * at + 2] for at in range(dots))
    products = [matmul.infer(pair, {"transpose_y": True})[0] for pair in pairs]
    scores, sides = products[0], operands[2 * dots : -values]
    fits = len(set(products)) == 1 and all(each.shape == scores.shape for each in sides)
    require(fits, f"every product and side input must have the shape of {scores}")
    is_range = [each.dtype for each in sides[-2:]] == [DType.i32] * 2
    require(is_range or not ranged, "a range of keys is two side inputs of i32")
    has_factor = bool(softmax) and len(body.outputs) == 2
    require_scalar_body(body, [*products, *sides], [scores] * (values + has_factor))
    results = [matmul.infer([scores, each], {})[0] for each in operands[-values:]]
    return [*results, scores.with_shape(scores.shape[:-1])] if softmax else results


chained_matmul.is_sealed = True
