"""Faults that the fuzzer found, each with its kin."""

import pytest
import torch

from tests.helpers import assert_matches_cpu, assert_same, randn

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


@pytest.mark.parametrize(
    ("image", "filters"), [((0, 1, 4, 5, 0), (1, 1, 2, 3, 1)), ((3, 0, 5, 5), (8, 0, 2, 2))]
)
def test_a_convolution_of_an_empty_image_needs_no_fallback(image, filters, dev):
    def program(device):
        leaves = [
            randn(*each).to(device).requires_grad_() for each in (image, filters, filters[:1])
        ]
        y = getattr(torch, f"conv{len(image) - 2}d")(*leaves, padding=1)
        return y, *torch.autograd.grad(y.sum(), leaves)

    assert_matches_cpu(program, dev)


def test_a_compiled_write_to_a_view_with_gaps_needs_no_fallback(dev):
    def write(x):
        y = x * 2
        y[1:, ::2].add_(y[1:, ::2])
        y[:, 1::2][2].mul_(3)
        return y

    def results(function):
        x = randn(4, 7).requires_grad_()
        return (y := function(x)), *torch.autograd.grad(y.square().sum(), x)

    assert_same(results(torch.compile(write, backend="pyxc")), results(write))
