import pytest
import torch
from torch.nn import functional as F

import pyxc
from tests.helpers import NAN, assert_matches_cpu, assert_same, randn

# Every size is a multiple of 16 bytes, as PyTorch demands of the strides.
SHAPES = {
    "rows": [(16, 8), (4, 8, 24)],
    "columns": [(4, 24, 8), (8, 16)],
    "sums": [(8, 16), (16, 24)],
}
OFFSETS = [[4, 8, 12, 16], [0, 0, 16, 16], [1, 6, 11, 16], [13, 14, 15, 16]]


def with_gradients(shapes, offsets, device, dtype=torch.float32):
    x, y = (randn(*each, dtype=dtype).to(device).requires_grad_() for each in shapes)
    result = F.grouped_mm(x, y, offs=offsets and torch.tensor(offsets).int().to(device))
    return result, torch.autograd.grad(result, (x, y), randn(*result.shape, dtype=dtype).to(device))


@pytest.mark.parametrize("form", SHAPES)
def test_products_and_gradients_for_groups_of_any_size(form, each_mode):
    for offsets in OFFSETS:
        assert_matches_cpu(lambda to, by=offsets: with_gradients(SHAPES[form], by, to), each_mode)


def test_a_batch_half_precision_and_more_groups_than_rows(dev):
    assert_matches_cpu(lambda to: with_gradients([(2, 4, 8), (2, 8, 4)], None, to), dev)
    assert_matches_cpu(
        lambda to: with_gradients(SHAPES["rows"], OFFSETS[2], to, torch.bfloat16), dev
    )
    assert_matches_cpu(lambda to: with_gradients([(2, 4), (5, 4, 4)], [0, 1, 1, 1, 2], to), dev)


def test_a_nan_stays_in_its_group_and_rows_beyond_the_last_are_ignored(dev):
    x, offsets = randn(7, 4), torch.tensor([1, 3, 6]).int()
    x[0] = x[6] = NAN
    got = F.grouped_mm(x.to(dev).T, x.to(dev), offs=offsets.to(dev))
    assert_same(got, torch.stack([each.T @ each for each in x[:6].split([1, 2, 3])]))


def test_offsets_that_decrease_raise(dev):
    x, y = (randn(*each).to(dev) for each in SHAPES["rows"])
    F.grouped_mm(x, y, offs=torch.tensor([8, 4, 12, 16]).int().to(dev))
    with pytest.raises(RuntimeError, match="must not decrease"):
        pyxc.sync(wait=True)
