"""Layers lowered from a `torch.export` graph, which has other overloads than the device sees."""

import torch
from torch import nn
from torch.nn import functional as F

from pyxc.compiler.program import Program
from pyxc.runtime.buffers import Buffer
from tests.helpers import assert_same, lowered_export, randn


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(4).eval()

    def forward(self, x):
        return (
            self.norm(x),
            F.interpolate(x, scale_factor=1.5),
            F.interpolate(x, size=(3, 7), mode="bilinear"),
            F.avg_pool2d(F.pad(x, (1, 2, 0, 1), "reflect"), 3, 2),
            F.adaptive_avg_pool1d(F.avg_pool1d(x.flatten(2), 2), 4),
            F.max_pool3d(x, 2),
            F.pixel_shuffle(x, 2),
            F.fold(F.unfold(x, 2), (5, 6), 2),
            F.grid_sample(x, x[..., :2], align_corners=False),
        )


def test_image_layers_run_at_any_batch_size():
    sizes = ({0: torch.export.Dim("batch", max=64)},)
    model = Layers()
    graph, weights = lowered_export(model, randn(2, 4, 5, 6), dynamic_shapes=sizes)
    run = Program(graph, None).bind(weights)
    for batch in (1, 3):
        x = randn(batch, 4, 5, 6)
        results, _ = run([Buffer.copy_of(x.numpy())])
        assert_same([torch.tensor(each.array) for each in results], model(x))
