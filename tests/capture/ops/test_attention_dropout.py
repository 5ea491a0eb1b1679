"""Long attention with dropout is one call, and drops the weights that the unfused form does."""

import pytest
import torch
import torch.nn.functional as F

import pyxc
from pyxc.capture.ops import attention_dropout
from tests.helpers import INF, randn


def attend(x, **options):
    query, key, value = x.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value[..., :5], dropout_p=0.3, **options)


def with_padding(x):
    mask = torch.arange(x.shape[1], device=x.device) < torch.tensor([[40], [9]]).to(x.device)
    return attend(x, attn_mask=mask[:, None, None])


def with_an_empty_row(x):
    bias = randn(40, 40)
    bias[7] = -INF
    return attend(x, attn_mask=bias.to(x.device), scale=0.2)


def with_rows_that_a_finite_bias_hides(x):
    bias = torch.zeros(40, 40)
    bias[3], bias[7] = torch.finfo().min, -1e9
    return attend(x, attn_mask=bias.to(x.device))


def written_to(x):
    return attend(x).add_(1)


def causal(x):
    return attend(x, is_causal=True)


def with_gradient(form, device, order=1):
    torch.manual_seed(3)
    x = randn(2, 40, 3, 2, 8).to(device).requires_grad_()
    results = [form(x)]
    for turn in range(order, 0, -1):
        results += torch.autograd.grad(results[-1].square().sum(), x, create_graph=turn > 1)
    return [each.detach().cpu() for each in (*results, torch.rand(3, device=device))]


def assert_like_the_unfused_form(monkeypatch, form, device, order=1, wrap=lambda form: form):
    wanted = with_gradient(form, device, order)
    monkeypatch.setattr(attention_dropout, "MIN_SCORES", 1)
    assert "dropped_attention" in pyxc.dump(
        form(randn(2, 40, 3, 2, 8).to(device)), stage="recorded"
    )
    torch.testing.assert_close(
        with_gradient(wrap(form), device, order), wanted, atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize(
    "form",
    [causal, with_padding, with_an_empty_row, with_rows_that_a_finite_bias_hides, written_to],
)
@pytest.mark.parametrize("mode", ["dev", "auto", pytest.param("compiled", marks=pytest.mark.slow)])
def test_results_and_gradients_match(form, mode, request, monkeypatch):
    assert_like_the_unfused_form(monkeypatch, form, request.getfixturevalue(mode))


def test_half_precision_drops_the_same_weights(dev, monkeypatch):
    wanted = with_gradient(with_padding, dev)
    monkeypatch.setattr(attention_dropout, "MIN_SCORES", 1)
    results = with_gradient(lambda x: with_padding(x.half()).float(), dev)
    torch.testing.assert_close(results, wanted, atol=0.05, rtol=0.02)


def test_second_derivatives_match(dev, monkeypatch):
    assert_like_the_unfused_form(monkeypatch, causal, dev, order=2)


def test_torch_compile_traces_it(dev, monkeypatch):
    assert_like_the_unfused_form(
        monkeypatch, causal, dev, wrap=lambda form: torch.compile(form, backend="pyxc")
    )


def test_a_checkpoint_draws_the_same_mask_again(dev, monkeypatch):
    def wrap(form):
        return lambda x: torch.utils.checkpoint.checkpoint(form, x, use_reentrant=False)

    assert_like_the_unfused_form(monkeypatch, causal, dev, wrap=wrap)


def test_a_mask_of_the_wrong_shape_is_refused(dev, monkeypatch):
    monkeypatch.setattr(attention_dropout, "MIN_SCORES", 1)
    with pytest.raises(RuntimeError, match="must match"):
        attend(randn(2, 40, 3, 2, 8).to(dev), attn_mask=randn(40, 39).to(dev))
