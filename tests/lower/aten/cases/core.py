"""The ops of BERT, GPT-2 and ResNet, and of their training."""

import torch
from torch.nn import functional as F

from tests.helpers import INF, NAN, randint, randn
from tests.lower.aten.cases import EDGES, EMPTY, IMAGES, INTS, MASK, ROW, X, Y, grad


def batch_norm(training):
    def run(x, weight, bias):
        mean, variance = x.new_full([4], 0.25), x.new_full([4], 2.0)
        y = F.batch_norm(x, mean, variance, weight, bias, training, 0.3)
        return y + (mean + 10 * variance)[:, None, None]

    return run


def conv(x, filters, **settings):
    return grad(
        lambda *operands: torch.convolution(*operands, **(CONV | settings)), x, filters, randn(6)
    )


def attention(mask=None, **settings):
    operands = [randn(2, 3, length, 4, seed=n) for n, length in enumerate([5, 6, 6])]

    def run(q, k, v):
        placed = None if mask is None else mask.to(q.device)
        return F.scaled_dot_product_attention(q, k, v, placed, **settings)

    return grad(run, *operands)


CONV = {
    "stride": [1],
    "padding": [0],
    "dilation": [1],
    "transposed": False,
    "output_padding": [0],
    "groups": 1,
}
ROW_HIDDEN = (randn(5, 6) > -0.5) & (torch.arange(5) != 2)[:, None]
TIES = torch.tensor([[1.0, 3, 3, 0], [NAN, 2, NAN, 5], [-INF, -INF, -INF, -INF]])

FAMILIES = {
    "arithmetic": {
        "alpha": grad(lambda x, y: torch.add(x, y, alpha=2) - torch.sub(y, x, alpha=0.5), X, ROW),
        "scalars": grad(lambda x: (1 - x) * 2.5 / 3 + 2 / (x * x + 1), X),
        "unary": grad(lambda x: x.exp().log().tanh().erf() + x.abs().sqrt() - x.abs().rsqrt(), X),
        "unary at the edges": (lambda x: (x.exp(), x.log(), x.tanh(), x.erf(), x.sqrt()), EDGES),
        "rounding": (lambda x: (x.floor(), x.ceil(), x.sign(), x.reciprocal()), EDGES),
        "ternary": grad(lambda x, y: x.addcmul(x, y, value=2).addcdiv(y, x + 9, value=-1), X, Y),
        "lerp": (lambda x, y: (x.lerp(y, 0.1), x.lerp(y, 0.9), x.lerp(y, x)), X, Y),
        "clamp keeps NaN": (lambda x: (x.clamp(-1, 1), x.clamp_min(0), x.maximum(-x)), EDGES),
        "fixed powers": (lambda x: [x**p for p in (0, 1, 2, 3, -1, -2, 0.5, 5, -3, 1.5)], EDGES),
        "every power": (lambda x: x[:, None] ** x, EDGES),
        "integer powers": (lambda n: (n**5, 2.5**n), INTS),
        "promotion": (lambda x, n: (n + x, n / 2, n * 1.5, n.byte() - 3, x.half() + x), X, INTS),
        "0-d promotes by kind": (lambda x, s: x.half() * s, X, torch.tensor(1.5).double()),
        "bool": (lambda m: (m + m, m * ~m, m.maximum(~m), m + 1), MASK),
        "float64": (lambda x: (x * 0.1 + 1e-12).exp().log().tanh(), X.double()),
        "bfloat16": grad(lambda x: (x * x).mul_(0.25), X.bfloat16()),
    },
    "logic": {
        "comparisons": (lambda x: (x < 0, x <= 0, x > x.flip(0), x >= 1, x == x, x != x), EDGES),
        "mixed comparisons": (lambda n, m: (n > 0.5, m < n, m > ~m, n.byte() > 100), INTS, MASK),
        "half compares in half": (lambda x: x == 0.1, torch.tensor([0.1]).half()),
        "logical": (lambda x, n: (x.logical_and(n), n.logical_not(), n & 3, n ^ n.abs()), X, INTS),
        "choices": grad(lambda x, y, m: torch.where(m, x, y).masked_fill(~m, 2), X, ROW, MASK),
        "triangles": (lambda x: (x.tril(), x.triu(1), (x > 0).tril(-1), x.isnan()), X),
    },
    "creation": {
        "fills": (lambda x: (x.new_ones(2), torch.full_like(x, 2.6, dtype=torch.int32)), X),
        "conversions": (lambda x: [x.to(t) for t in (torch.int8, torch.bool, torch.half)], X * 9),
        "bytes wrap": (lambda x: x.byte(), torch.tensor([-1.0, 3.7, 300.0])),
        "ranges": (lambda x: [torch.arange(*b, device=x.device) for b in [[4], [1, 2, 0.3]]], X),
        "joining": grad(lambda x, y: torch.stack([torch.cat([x, y], 1), y.repeat(1, 2)]), X, Y),
        "joining nothing": (lambda x, e: torch.cat([e, x, e.new_zeros(0)], 1), X, EMPTY),
        "padding": grad(lambda x: F.pad(x, (2, -1, 0, 1), value=3).flip(0), X),
        "slicing": grad(lambda x: x[1:, ::2].t() + x[0, :2] + x.diagonal()[1], X),
        "half resize": (
            lambda x: F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
            IMAGES.half(),
        ),
        "resize": (lambda x: F.interpolate(x, size=(3, 11), mode="bilinear"), IMAGES),
    },
    "reductions": {
        "sums": grad(lambda x: x.sum(0) + x.mean(-1, keepdim=True) + x.sum() + x.mean(), X),
        "integer sums": (lambda n, m: (n.sum(1), m.sum(), n.byte().cumsum(0)), INTS, MASK),
        "a long sum does not drift": (lambda x: x.expand(4_000_037).sum(), torch.tensor([0.1])),
        "half sums in float32": (lambda x: x.sum(), torch.ones(3000).half()),
        "nothing": (lambda e: (e.sum(1), e.mean(), e.mean(0), e.any(), e.all(1)), EMPTY),
        "0-d": (lambda s: (s.sum(0), s.amax(), s.argmax(), s.cumsum(0)), torch.tensor(2.0)),
        "extremes": (lambda x: (x.amax(1), x.amin(0), x.max(), *x.max(1), *x.min(1)), TIES),
        "places": (lambda x: (x.argmax(), x.argmin(0, keepdim=True)), TIES),
        "any and all": (lambda m: (m.any(0), m.all(1, keepdim=True), m.all()), MASK),
        "moments": grad(lambda x: x.var(0) + x.std(correction=0) + x.cumsum(1), X),
        "norms": (lambda x: [x.norm(p, dim=1) for p in (0, 1, 2, -1.5, INF)], X),
    },
    "layers": {
        "activations": grad(lambda x: F.relu(x) + F.gelu(x) + F.silu(x) + x.sigmoid(), X),
        "tanh gelu": grad(lambda x: F.gelu(x, approximate="tanh"), X),
        "activations at the edges": (lambda x: (F.relu(x), x.sigmoid()), EDGES),
        "softmax": grad(lambda x: x.softmax(0) + x.log_softmax(-1), X * 30),
        "linear": grad(F.linear, randn(2, 3, 5), Y, randn(3)),
        "products": grad(lambda x, v: (x[None] @ x.t()[None])[0] @ (x @ v) + v @ v, X, ROW),
        "beta of 0 ignores NaN": (lambda x: torch.addmm(x[0, 0] * NAN, x, x.t(), beta=0), X),
        "empty product": (lambda e: e @ e.t(), EMPTY),
        "half product": (lambda x: x @ x.t(), torch.ones(2, 3000).half()),
        "layer norm": grad(lambda x, w, b: F.layer_norm(x, [5], w, b), X, ROW, ROW * 2),
        "plain layer norm": grad(lambda x: F.layer_norm(x, [7, 6]), IMAGES),
        "group norm": grad(lambda x, w: F.group_norm(x, 2, w, -w), IMAGES, randn(4)),
        "decomposed activations": (lambda x: (F.hardswish(x), F.glu(x, 1)), IMAGES * 3),
        "batch norm in training": grad(batch_norm(True), IMAGES, randn(4), randn(4, seed=1)),
        "batch norm in inference": grad(batch_norm(False), IMAGES, randn(4), randn(4, seed=1)),
    },
    "attention": {
        "plain": attention(scale=0.3),
        "causal": attention(is_causal=True),
        "a row that sees nothing": attention(ROW_HIDDEN),
        "a bias": attention(randn(2, 1, 5, 6)),
        "unfused": grad(lambda x: F.scaled_dot_product_attention(x, x, x), randn(2, 3, 4)),
    },
    "images": {
        "padded": conv(IMAGES, randn(6, 4, 3, 3), padding=[1]),
        "strided": conv(IMAGES, randn(6, 4, 3, 2), stride=[2, 3], padding=[2, 0], dilation=[2, 1]),
        "1x1": conv(IMAGES, randn(6, 4, 1, 1), stride=[2], padding=[1]),
        "grouped": conv(IMAGES, randn(6, 2, 3, 3), groups=2),
        "a window that leaves columns over": conv(IMAGES, randn(6, 4, 1, 5), stride=[1, 2]),
        "1-d": conv(IMAGES[0], randn(6, 7, 2)),
        "transposed": conv(IMAGES, randn(4, 3, 2, 3), transposed=True, stride=[2], groups=2),
        "max pool": grad(lambda x: F.max_pool2d(x, 3, 2, 1), IMAGES),
        "overhang": grad(lambda x: F.max_pool2d(x, 2, ceil_mode=True, dilation=(1, 2)), IMAGES[0]),
        "ties and NaN": (lambda x: F.max_pool2d(x[None], 2, 1, 1, return_indices=True), TIES),
    },
    "indexing": {
        "embedding": grad(lambda w, i: F.embedding(i, w, padding_idx=1), X, randint(3, 2, 4)),
        "by frequency": grad(
            lambda w, i: F.embedding(i, w, scale_grad_by_freq=True), X, randint(3, 6)
        ),
        "index_select": (lambda x, i: x.index_select(1, i), X, randint(5, 7)),
        "gather": grad(lambda x, i: x.gather(1, i), X, randint(5, 2, 6)),
        "scatter": (lambda x, i: x.scatter(0, i, 9.0), X, randint(3, 1, 4)),
        "adjacent indices": grad(lambda x, i: x[:, i, -i], IMAGES, randint(4, 2, 3)),
        "separate indices": grad(lambda x, i: x[:, i, :, i], IMAGES, randint(4, 3)),
        "assigning by mask": (lambda x, m: x.index_put_([m], x.new_tensor(4.0)), X, MASK),
        "mse": grad(lambda x, y: F.mse_loss(x, y) + F.mse_loss(x, y, reduction="none"), X, Y),
        "cross entropy": grad(F.cross_entropy, X, torch.tensor([4, -100, 0])),
        "weighted": grad(
            lambda x, t: F.cross_entropy(x, t, x.new_tensor([1, 2, 3, 4]), reduction="none"),
            IMAGES,
            randint(4, 2, 7, 6),
        ),
    },
}
