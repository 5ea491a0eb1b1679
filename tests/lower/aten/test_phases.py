"""A strided transposed convolution multiplies no zeros, and agrees with the CPU."""

import random

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import INF, assert_matches_cpu, randn


@pytest.mark.parametrize("seed", range(12))
def test_random_strides_windows_and_paddings(seed, dev):
    draw, rank = random.Random(seed), 1 + seed % 3
    stride, window = ([draw.randint(low, 4) for _ in range(rank)] for low in (2, 1))
    padding, extra = ([draw.randrange(n) for n in each] for each in (window, stride))

    def program(device):
        x, filters = randn(2, 3, *[5] * rank).to(device), randn(3, 2, *window).to(device)
        return getattr(F, f"conv_transpose{rank}d")(x, filters, None, stride, padding, extra).cpu()

    assert_matches_cpu(program, dev)


def test_an_infinite_tap_reaches_only_its_own_phase(dev):
    def program(device):
        filters = torch.tensor([[[1.0, INF, 3.0]]]).to(device)
        return F.conv_transpose1d(torch.ones(1, 1, 4).to(device), filters, stride=2).cpu()

    assert_matches_cpu(program, dev)
