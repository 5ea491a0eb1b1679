"""Faults that the fuzzer found, each with its kin."""

import pytest
import torch

from tests.helpers import assert_matches_cpu, randn

LOWEST = torch.finfo(torch.float32).min


@pytest.mark.parametrize("mode", ["dev", pytest.param("compiled", marks=pytest.mark.slow)])
def test_moments_of_huge_and_tiny_values_keep_their_range(mode, request):
    x = randn(5, 40) * torch.tensor([1e37, 8e18, 1, 1e-25, 0])[:, None]
    x[0] += 2e38

    def moments(x):
        return *torch.std_mean(x, 1), x[1:].var(1), x[1:].std()

    on_device = moments(x.to(request.getfixturevalue(mode)))
    for got, want in zip(on_device, moments(x), strict=True):
        assert want.isfinite().all()
        torch.testing.assert_close(got.cpu(), want, rtol=1e-5, atol=0)


@pytest.mark.parametrize("mode", ["dev", pytest.param("compiled", marks=pytest.mark.slow)])
def test_norms_of_masked_values_have_a_finite_mean(mode, request):
    def program(device):
        x = torch.full((4, 2, 8), LOWEST).to(device)
        means = (
            torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[1],
            torch.native_layer_norm(x, [8], None, None, 1e-5)[1],
        )
        assert all(each.isfinite().all() for each in means)
        return means

    assert_matches_cpu(program, request.getfixturevalue(mode))
