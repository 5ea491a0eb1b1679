"""Tiny, random models of text, images and speech, forward and backward with no fallback."""

import copy

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn.utils import rnn

from tests.helpers import CPU, assert_same, moved, randint, randn

IDS, MASK = randint(50, 2, 7), torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
LABELS = randint(49, 2, 3, seed=1) + 1
TOKENS = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}


def llama():
    config = hf.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **SIZES, **TOKENS)
    return hf.LlamaForCausalLM(config), {"input_ids": IDS, "attention_mask": MASK, "labels": IDS}


def mixtral():
    experts = {"num_local_experts": 4, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = hf.MixtralForCausalLM(hf.MixtralConfig(**experts, **SIZES, **TOKENS))
    return model, {"input_ids": IDS, "attention_mask": MASK, "labels": IDS}


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    model = hf.T5ForConditionalGeneration(hf.T5Config(decoder_start_token_id=0, **sizes, **TOKENS))
    return model, {"input_ids": IDS, "attention_mask": MASK, "labels": LABELS}


def vit():
    config = hf.ViTConfig(image_size=8, patch_size=4, num_attention_heads=2, **SIZES)
    inputs = {"pixel_values": randn(2, 3, 12, 12), "labels": torch.tensor([1, 0])}
    return hf.ViTForImageClassification(config), inputs | {"interpolate_pos_encoding": True}


def whisper():
    stack = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    config = hf.WhisperConfig(
        d_model=16,
        num_mel_bins=6,
        max_source_positions=5,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        **{
            f"{side}_{name}": size
            for side in ("encoder", "decoder")
            for name, size in stack.items()
        },
        **TOKENS,
    )
    inputs = {"input_features": randn(2, 6, 10), "labels": LABELS}
    return hf.WhisperForConditionalGeneration(config), inputs


def wav2vec2():
    config = hf.Wav2Vec2Config(
        conv_dim=[8, 8],
        conv_kernel=[4, 3],
        conv_stride=[3, 2],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        num_attention_heads=2,
        **SIZES,
        **TOKENS,
    )
    return hf.Wav2Vec2Model(config), {"input_values": randn(2, 60)}


class Recurrent(nn.Module):
    def __init__(self, layer, lengths=None):
        super().__init__()
        self.layer, self.lengths = layer, lengths

    def forward(self, x):
        if self.lengths is None:
            return self.layer(x)
        packed = rnn.pack_padded_sequence(x, self.lengths)
        return rnn.pad_packed_sequence(self.layer(packed)[0])


def lstm():
    return Recurrent(nn.LSTM(4, 5, num_layers=2, bidirectional=True)), {"x": randn(3, 2, 4)}


def packed_gru():
    return Recurrent(nn.GRU(4, 5), lengths=[3, 2]), {"x": randn(3, 2, 4)}


def plain_rnn():
    return Recurrent(nn.RNN(4, 5, bias=False, batch_first=True)), {"x": randn(2, 3, 4)}


MODELS = [llama, mixtral, t5, vit, whisper, wav2vec2, lstm, packed_gru, plain_rnn]


def result_and_gradients(model, inputs, device):
    twin = copy.deepcopy(model).eval().to(device)
    result = twin(**moved(inputs, device))[0]
    (result * randn(*result.shape).to(device)).mean().backward()
    return [result, *(each.grad for each in twin.parameters())]


@pytest.mark.parametrize("build", MODELS)
def test_results_and_gradients_match_the_cpu(build, dev):
    torch.manual_seed(0)
    model, inputs = build()
    assert_same(result_and_gradients(model, inputs, dev), result_and_gradients(model, inputs, CPU))
