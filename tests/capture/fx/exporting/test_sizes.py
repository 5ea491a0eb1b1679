"""One export serves every size: of images, of sequences and of matrices."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from pyxc.capture.fx import exporting
from pyxc.capture.fx.exporting import comparison
from pyxc.runtime.modules import signatures
from tests.helpers import as_tensors, randint, randn
from tools import models

pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")

ANY = Dim.DYNAMIC
IMAGES = ({0: ANY, 2: ANY, 3: ANY},)


def evaluated(function, *example, shapes):
    """Like an export, but the evaluator runs it, which is much quicker than a compile."""
    points, store = exporting.lower(lambda xs: function(*xs), (example,), shapes=(shapes,))
    point = points["forward"]

    def call(*given):
        leaves = dict(zip(point.example, given, strict=True))
        _, found = signatures.checked(point.entry, leaves)
        return list(comparison.evaluated(point, leaves, found, store).values())

    return call


def assert_serves(module, function, *given):
    with torch.no_grad():
        wanted = tree_leaves(function(*given))
    torch.testing.assert_close(
        tree_leaves(as_tensors(module(*given))), wanted, rtol=1e-4, atol=1e-4
    )


FILTERS = torch.linspace(-1, 1, 36).reshape(2, 2, 3, 3)


def halved(x):
    return F.conv2d(x, FILTERS, stride=2, padding=1)


def doubled(x):
    return F.conv_transpose2d(x, FILTERS, stride=2, padding=1, output_padding=1)


IMAGE_OPS = {
    "down_to_one_pixel": lambda x: halved(halved(halved(x)).relu() * 2) + 1,
    "crop_to_a_skip": lambda x: doubled(halved(x))[..., : x.shape[2], : x.shape[3]] + x,
    "pad_or_crop": lambda x: F.pad(x, [0, 14 - x.shape[3], 12 - x.shape[2], 1], value=3),
    "ceil_mode": lambda x: (
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 2, 3, ceil_mode=True),
    ),
    "adaptive": lambda x: (F.adaptive_avg_pool2d(x, (3, 7)), F.adaptive_max_pool2d(x, (3, 2))),
    "by_a_decimal": lambda x: F.interpolate(x, scale_factor=0.7, mode="bilinear"),
    "recomputed_scale": lambda x: F.interpolate(x, scale_factor=1.5, recompute_scale_factor=True),
    "antialiased": lambda x: [
        F.interpolate(x, (6, 9), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")
    ],
    "grid_sample": lambda x: F.grid_sample(x, x.movedim(1, -1), "bilinear", "reflection", True),
    "fourier": lambda x: torch.fft.irfft2(torch.fft.rfft2(x).conj(), x.shape[2:]),
}


@pytest.mark.parametrize("function", IMAGE_OPS.values(), ids=IMAGE_OPS)
def test_any_image(function):
    module = evaluated(function, randn(2, 2, 21, 24), shapes=IMAGES)
    for batch, *space in [(2, 21, 24), (1, 6, 9), (3, 8, 4), (2, 13, 40)]:
        assert_serves(module, function, randn(batch, 2, *space))


def test_a_size_is_refused_where_a_factor_rounds_down():
    def function(x):
        return F.interpolate(x, scale_factor=0.7)

    module = evaluated(function, randn(1, 1, 13), shapes=({2: ANY},))
    for length in (80, 91, 100):
        assert_serves(module, function, randn(1, 1, length))
    assert function(randn(1, 1, 90)).shape[2] == 62
    with pytest.raises(ValueError, match="the export assumed"):
        module(randn(1, 1, 90))


def test_no_tensor_may_become_empty():
    module = evaluated(lambda x: x[3:].amax(), randn(6), shapes=({0: ANY},))
    with pytest.raises(ValueError, match=r"the export assumed|must be at least"):
        module(randn(3))


def test_a_unet_of_any_size(exported):
    torch.manual_seed(0)
    model = models.UNet(2, 4, levels=2).eval()
    module = exported(model, randn(2, 2, 21, 24), dynamic_shapes=IMAGES)
    for batch, *space in [(1, 4, 7), (2, 16, 12), (3, 9, 30)]:
        assert_serves(module, model, randn(batch, 2, *space))


def tiny_resnet(transformers):
    return transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], out_features=["stage1"]
    )


def tiny_detr(transformers):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    halves = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    return transformers.DetrConfig(backbone_config=tiny_resnet(transformers), d_model=8, **halves)


def tiny_dinov2(transformers):
    return transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=12, patch_size=4
    )


@pytest.mark.parametrize("configure", [tiny_resnet, tiny_detr, tiny_dinov2])
def test_a_library_model_of_any_size(configure):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(configure(transformers)).eval()

    def function(x):
        return model(x).last_hidden_state

    module = evaluated(function, randn(2, 3, 21, 24), shapes=IMAGES)
    for batch, *space in [(1, 16, 16), (3, 9, 35)]:
        assert_serves(module, function, randn(batch, 3, *space))


def test_sizes_that_must_be_multiples():
    def function(x):
        return torch.cat([doubled(doubled(F.max_pool2d(x, 4))), x], 1)

    module = evaluated(function, randn(1, 2, 8, 12), shapes=({2: ANY, 3: ANY},))
    assert_serves(module, function, randn(1, 2, 20, 8))
    with pytest.raises(ValueError, match=r"must be float32\[1, 2, 4 \* s\d+, 4 \* s\d+\]"):
        module(randn(1, 2, 20, 10))


RECURRENT = {
    "lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True),
    "gru": lambda: nn.GRU(3, 4, bias=False, batch_first=True).double(),
    "rnn": lambda: nn.RNN(3, 4, nonlinearity="relu"),
}


@pytest.mark.parametrize("make", RECURRENT.values(), ids=RECURRENT)
def test_a_recurrent_layer_of_any_length(make):
    torch.manual_seed(0)
    layer = make().eval()
    dtype = layer.weight_ih_l0.dtype
    shapes = ({0: Dim("first"), 1: Dim("second")},)
    module = evaluated(layer, randn(5, 2, 3).to(dtype), shapes=shapes)
    for shape in [(1, 1, 3), (7, 4, 3)]:
        assert_serves(module, layer, randn(*shape).to(dtype))


def test_recurrences_of_any_length_and_batch(exported):
    torch.manual_seed(0)
    layer = nn.GRU(3, 4).eval()

    def step(carry, x):
        return (carry / 2 + x).tanh(), carry * x

    def function(xs):
        return scan(step, torch.zeros_like(xs[0]), xs), layer(xs)

    module = exported(function, randn(5, 2, 3), dynamic_shapes=({0: ANY, 1: ANY},))
    assert_serves(module, function, randn(19, 3, 3))


def test_loops_over_any_size(exported):
    def function(matrices, edges):
        definite = matrices @ matrices.mT + torch.eye(matrices.shape[1])
        solved = torch.linalg.solve(definite, matrices.sum(-1, keepdim=True))
        places = torch.bucketize(matrices, edges.abs().cumsum(0))
        filtered = F.conv1d(edges[None, None], edges[None, None, 1:], stride=2, padding=3)
        return solved, places, filtered, torch.fft.rfft(edges).abs()

    shapes = ({0: ANY, 1: ANY, 2: ANY}, {0: ANY})
    module = exported(function, randn(2, 3, 9), randn(6), dynamic_shapes=shapes)
    assert_serves(module, function, randn(3, 5, 20), randn(37))


def test_a_mask_that_is_used_before_and_after_a_loop(exported):
    def function(x):
        values, vectors = torch.linalg.eigh(x)
        return values, vectors.abs()

    module = exported(function, randn(2, 4, 4), dynamic_shapes=({0: ANY, 1: ANY, 2: ANY},))
    assert_serves(module, function, randn(3, 7, 7))


def test_a_factorization_keeps_its_longer_side():
    module = evaluated(torch.linalg.pinv, randn(5, 3), shapes=({0: ANY, 1: ANY},))
    for shape in [(9, 2), (4, 3)]:
        assert_serves(module, torch.linalg.pinv, randn(*shape))
    with pytest.raises(ValueError, match=r"the export assumed s\d+ <=? s\d+"):
        module(randn(3, 5))


def test_sizes_that_only_the_kernel_would_check():
    def function(x, index, source):
        return x.index_add(0, index, source)

    shapes = ({0: ANY, 1: ANY}, {0: ANY}, {0: ANY, 1: ANY})
    module = evaluated(function, randn(5, 4), randint(5, 3), randn(3, 4), shapes=shapes)
    assert_serves(module, function, randn(7, 2), randint(7, 6), randn(6, 2))
    with pytest.raises(ValueError, match="the export assumed"):
        module(randn(7, 2), randint(7, 6), randn(6, 3))
