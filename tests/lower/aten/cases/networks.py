"""Pooling, resizing, sampling, losses, norms and the other layers of neural networks."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from tests.helpers import INF, NAN, randint, randn
from tests.lower.aten.cases import EDGES, IMAGES, ROW, X, Y, grad

aten = torch.ops.aten

VOLUMES = randn(1, 2, 4, 5, 3)
SPOILED = torch.tensor([[[1.0, 3, 3, 0, 2], [NAN, 2, NAN, 5, 5], [-INF, -INF, -INF, 1, INF]]])
SAMPLES = randn(2, 4, 2).sigmoid()
GRID = randn(2, 3, 2, 2) * 1.5
WILD_GRID = torch.tensor([[NAN, 0], [0.5, -INF], [1e30, 0], [-1, 1], [0, 0]]).expand(2, 1, 5, 2)
IDS, OFFSETS = torch.tensor([1, 2, 2, 0, 1, 1]), torch.tensor([0, 2, 2, 5])
LABELS = torch.tensor([[3, 0, -1, 1, 2], [-1, 0, 0, 0, 0], [4, 4, 1, 2, 0]])
PADDED = torch.arange(4) >= torch.tensor([[4], [2]])
SEQUENCES = randn(2, 4, 8)


def resize(x, mode, **settings):
    return grad(lambda x: F.interpolate(x, mode=mode, **settings), x)


def sample(x, grid, *settings):
    return grad(lambda x, grid: F.grid_sample(x, grid, *settings), x, grid)


def bag(mode, **settings):
    return grad(lambda w, i, o: F.embedding_bag(i, w, o, mode=mode, **settings), X, IDS, OFFSETS)


def ctc(targets, times, **settings):
    def run(x, targets):
        return F.ctc_loss(x.log_softmax(2), targets, times, [3, 0, 2], reduction="none", **settings)

    return grad(run, randn(6, 3, 4), targets)


def grouped_attention(**settings):
    def run(q, k, v, mask=None):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **settings)

    mask = [] if settings else [randn(2, 6, 3, 5) > -1]
    return grad(run, randn(2, 6, 3, 4), randn(2, 2, 5, 4, seed=1), randn(2, 2, 5, 4, seed=2), *mask)


def inference(module, call, *arguments):
    with torch.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            parameter.copy_(randn(*parameter.shape, seed=seed) / 2)

    @torch.no_grad()
    def run(x, *rest):
        return call(copy.deepcopy(module).eval().to(x.device), x, *rest)

    return run, *arguments


def encoder_layer(**settings):
    return nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **settings)


def batch_norm_forms(x, weight):
    mean, variance = weight * 0.5, weight * weight
    tensors = x, weight, None, mean, variance
    return (
        *aten._native_batch_norm_legit(x, weight, None, True, 0.1, 1e-5),
        *aten._native_batch_norm_legit_no_training(*tensors, 0.1, 1e-5),
        *aten._batch_norm_no_update(*tensors, 0.1, 1e-5),
        *aten._batch_norm_with_update_functional(*tensors, 0.1, 1e-5),
        *aten._batch_norm_with_update(*tensors, 0.1, 1e-5),
        mean,
        variance,
    )


FAMILIES = {
    "pooling": {
        "tiles": grad(lambda x: F.avg_pool2d(x, 2), IMAGES),
        "overhang": grad(lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGES),
        "uncounted padding": grad(lambda x: F.avg_pool3d(x, 3, 2, 1, True, False), VOLUMES),
        "integer division": (
            lambda n: F.avg_pool2d(n - 5, 2, 1, 0, divisor_override=3),
            randint(9, 1, 3, 4),
        ),
        "adaptive": grad(lambda x: F.adaptive_avg_pool2d(x, (3, 8)), IMAGES.half()),
        "NaN stays in its window": (lambda x: F.adaptive_avg_pool2d(x, (3, 4)), SPOILED),
        "adaptive max": grad(lambda x: F.adaptive_max_pool3d(x, (3, 2, 1)), VOLUMES),
        "ties and NaN": (lambda x: F.adaptive_max_pool2d(x, (3, 2), True), SPOILED),
        "3-d max": grad(lambda x: F.max_pool3d(x, 2, 2, (1, 0, 0), ceil_mode=True), VOLUMES),
        "fractional": (
            lambda x, s: aten.fractional_max_pool2d(x, (2, 3), (4, 3), s),
            IMAGES,
            SAMPLES,
        ),
        "unpool": grad(lambda x: F.max_unpool2d(*F.max_pool2d_with_indices(x, 2), 2), IMAGES),
        "no images": (lambda x: (F.avg_pool2d(x, 2), F.adaptive_max_pool2d(x, 2)), IMAGES[:0]),
    },
    "resizing": {
        "nearest": resize(IMAGES, "nearest", size=(14, 4)),
        "nearest exact": resize(VOLUMES, "nearest-exact", scale_factor=1.7),
        "bytes": (lambda x: F.interpolate(x, (5, 3)), randint(256, 1, 2, 3, 4).byte()),
        "linear": resize(IMAGES[0].double(), "linear", size=9, align_corners=True),
        "bicubic": resize(IMAGES, "bicubic", scale_factor=(0.6, 1.7)),
        "antialiased": resize(IMAGES, "bilinear", size=(3, 8), antialias=True),
        "antialiased bicubic": resize(IMAGES, "bicubic", size=(2, 5), antialias=True),
        "reflection": grad(lambda x: F.pad(x, (3, -1, 0, 6), "reflect"), IMAGES),
        "replication": grad(lambda x: F.pad(x, (4, 1, -2, 0, 1, 1), "replicate"), VOLUMES),
        "blocks": grad(lambda x: F.unfold(x, (2, 3), (2, 1), (1, 2), (2, 3)), IMAGES),
        "shuffles": grad(lambda x: F.pixel_shuffle(x, 2), IMAGES),
        "channels": (lambda x: F.channel_shuffle(x, 2), IMAGES > 0),
    },
    "sampling": {
        "linear": sample(IMAGES, GRID, "bilinear", "zeros", False),
        "nearest": sample(IMAGES, GRID, "nearest", "border", True),
        "cubic": sample(IMAGES, GRID, "bicubic", "reflection", False),
        "volumes": sample(VOLUMES, randn(1, 2, 1, 3, 3) * 2, "bilinear", "reflection", True),
        "wild coordinates": (
            lambda x, g: [F.grid_sample(x, g, "bilinear", p, True) for p in ("zeros", "border")],
            IMAGES,
            WILD_GRID,
        ),
        "affine": (lambda t: F.affine_grid(t, (2, 1, 3, 4), False), randn(2, 2, 3)),
    },
    "losses": {
        "smooth l1": grad(lambda x, y: F.smooth_l1_loss(x, y, beta=0.7), X, Y),
        "huber": grad(lambda x, y: F.huber_loss(x, y, "none", 0.5), EDGES, EDGES * 0),
        "soft margin": grad(
            lambda x, y: F.soft_margin_loss(x, y.float(), reduction="sum"), X, Y.sign().int()
        ),
        "cross entropy": grad(lambda x, y: F.binary_cross_entropy(x, y), X.sigmoid(), Y.sigmoid()),
        "certain and wrong": (lambda x: F.binary_cross_entropy(x, 1 - x), torch.tensor([0.0, 1])),
        "logits": (
            lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, w, pos_weight=w * w),
            X * 60,
            Y.sigmoid(),
            ROW,
        ),
        "multi margin": grad(
            lambda x, t: F.multi_margin_loss(x, t, 2, 0.8, x.detach()[0]), X, randint(5, 3)
        ),
        "multilabel": grad(
            lambda x, t: F.multilabel_margin_loss(x, t, reduction="none"), X, LABELS
        ),
        "ctc": ctc(torch.tensor([[1, 1, 2], [0, 0, 0], [3, 1, 0]]), [6, 2, 4]),
        "impossible ctc": ctc(torch.tensor([1, 1, 2, 3, 1]), [3, 0, 6], zero_infinity=True),
        "cdist": grad(lambda x, y: torch.cdist(x, y, 1.5) + torch.cdist(x, y, INF), X, Y[None]),
        "cdist of many": grad(torch.cdist, randn(26, 3), randn(2, 3, seed=1)),
        "pdist": grad(lambda x: F.pdist(x) + F.pdist(x, 1), torch.cat([X, X[:1]])),
    },
    "layers": {
        "sums of bags": bag("sum"),
        "means of bags": bag("mean", padding_idx=2),
        "maxima of bags": bag("max", padding_idx=0),
        "weighted bags": grad(
            lambda w, s, i: F.embedding_bag(i, w, mode="sum", per_sample_weights=s),
            X,
            randn(2, 3),
            IDS.view(2, 3).int(),
        ),
        "renorm": (lambda w, i: (F.embedding(i, w, max_norm=1.0), w), X, IDS[:3]),
        "bilinear": grad(F.bilinear, X, randn(3, 2), randn(4, 5, 2)),
        "weight norm": grad(lambda v, g: torch._weight_norm(v, g, 0), IMAGES, randn(2, 1, 1, 1)),
        "batch norm": (batch_norm_forms, IMAGES, randn(4)),
    },
    "attention": {
        "grouped": grouped_attention(),
        "grouped and causal": grouped_attention(is_causal=True),
        "multi-head": inference(
            nn.MultiheadAttention(8, 2, batch_first=True),
            lambda layer, x, padded: layer(x, x, x, padded),
            SEQUENCES,
            PADDED,
        ),
        "encoder": inference(
            nn.TransformerEncoder(encoder_layer(), 1),
            lambda encoder, x, padded: encoder(x, src_key_padding_mask=padded)[:, :2],
            SEQUENCES,
            PADDED,
        ),
        "norm first": inference(
            encoder_layer(norm_first=True, activation="gelu"),
            lambda layer, x, mask: layer(x, mask),
            SEQUENCES,
            torch.ones(4, 4).triu(1).bool(),
        ),
    },
}
