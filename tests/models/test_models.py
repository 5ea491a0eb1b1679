"""Tiny, random versions of the architectures that `examples/pretrained.py` downloads."""

import copy

import pytest
import torch
import transformers as hf

from examples import pretrained
from tests.helpers import assert_same, count, moved, randint, randn

TEXT = {
    "input_ids": randint(50, 2, 7),
    "attention_mask": torch.tensor([[1] * 7, [1] * 4 + [0] * 3]),
}


def bert():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    return hf.BertModel(hf.BertConfig(vocab_size=50, num_hidden_layers=2, **sizes)), TEXT


def gpt2():
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = hf.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2, **special)
    return hf.GPT2LMHeadModel(config), TEXT


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2], num_labels=5)
    return hf.ResNetForImageClassification(config), {"pixel_values": randn(2, 3, 32, 32)}


@pytest.mark.parametrize("build", [bert, gpt2, resnet])
def test_inference_matches_the_cpu(build, compiled):
    torch.manual_seed(0)
    model, inputs = build()
    assert pretrained.relative_error(model, inputs, compiled) < 1e-4
    assert count("executions") > 0
    assert count("compile_retries") == 0


@pytest.mark.parametrize("build", [bert, gpt2, resnet])
@pytest.mark.slow
def test_gradients_match_the_cpu(build, each_mode):
    torch.manual_seed(0)
    model, inputs = build()

    def gradients(device):
        twin = copy.deepcopy(model).eval().to(device)
        result = twin(**moved(inputs, device))[0]
        (result * randn(*result.shape).to(device)).mean().backward()
        return [each.grad for each in twin.parameters()]

    assert_same(gradients(each_mode), gradients("cpu"))


def test_training_mode_with_dropout_needs_no_fallback(dev):
    model, inputs = gpt2()
    inputs = moved(inputs, dev)
    loss = model.to(dev).train()(**inputs, labels=inputs["input_ids"]).loss
    loss.backward()
    assert loss.item() == pytest.approx(torch.tensor(50.0).log().item(), rel=0.05)
    assert all(each.grad.cpu().isfinite().all() for each in model.parameters())
