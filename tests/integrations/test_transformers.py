"""`pyxc.integrations.transformers`, on tiny models with random weights."""

import copy
import itertools

import numpy as np
import pytest
import torch
import transformers as hf

import pyxc
from pyxc.integrations.transformers import export, trials
from tests.models import apps

CONTEXT, VOCABULARY = 12, 50
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}
WINDOWS = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
CAUSAL = {
    "llama": lambda: hf.LlamaConfig(**SIZES),
    "qwen": lambda: hf.Qwen3Config(**SIZES, head_dim=16),
    "gemma2": lambda: hf.Gemma2Config(**SIZES, **WINDOWS, head_dim=8, attn_logit_softcapping=1.0),
    "gemma3": lambda: hf.Gemma3TextConfig(**SIZES, **WINDOWS, head_dim=8),
    "mixtral": lambda: hf.MixtralConfig(**SIZES, num_local_experts=4),
    "gpt2": lambda: hf.GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=CONTEXT,
        n_embd=32,
        n_head=2,
        n_layer=2,
        initializer_range=0.2,
    ),
}
T5 = {"vocab_size": VOCABULARY, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_heads": 2}
TEXT_TO_TEXT = {
    "t5": lambda: hf.T5Config(**T5, num_layers=1, num_decoder_layers=2),
    "bart": lambda: hf.BartConfig(
        vocab_size=VOCABULARY, max_position_embeddings=CONTEXT, init_std=0.3, **apps.SMALL_STACKS
    ),
}
slow = pytest.mark.slow


def made(config, kind=hf.AutoModelForCausalLM, **options):
    torch.manual_seed(0)
    return kind.from_config(config, **options).eval()


def tokens(count):
    return torch.randint(VOCABULARY, (1, count), generator=torch.Generator().manual_seed(count))


def assert_follows(step, ids, exact, rounded=None):
    """`exact` and `rounded` are each position's logits, in float32 and in the model's dtype."""
    allowed = 1e-4 * exact.abs().max() if rounded is None else 3 * (rounded - exact).abs().max()
    for start, end in itertools.pairwise([0, 5, 6, 7, 11, CONTEXT]):
        logits = step(ids[:, start:end].numpy())
        assert logits.dtype == np.float32
        np.testing.assert_allclose(logits, exact[0, end - 1], rtol=0, atol=float(allowed))


@pytest.fixture
def exported(tmp_path, one_build):
    def load(model, context=CONTEXT):
        export(model, tmp_path / "module", context=context)
        return pyxc.load(tmp_path / "module")

    with torch.no_grad():
        yield load


@slow
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, torch.float32) for name in CAUSAL if name != "llama"),
        *((name, torch.bfloat16) for name in ("llama", "gemma3")),
        *((name, torch.float16) for name in ("qwen", "gpt2")),
    ],
    ids=str,
)
def test_a_causal_model_gives_the_logits_of_the_whole_text(exported, name, dtype):
    model, ids = made(CAUSAL[name](), dtype=dtype), tokens(CONTEXT)
    rounded = None if dtype is torch.float32 else model(ids).logits
    assert_follows(exported(model), ids, copy.deepcopy(model).float()(ids).logits, rounded)


def test_the_cache_is_state_that_outlasts_an_error_and_the_model_is_as_it_was(exported, tmp_path):
    model = made(CAUSAL["llama"](), attn_implementation="eager").train()
    ids, config = tokens(CONTEXT), model.config.to_dict()
    module = exported(model)
    assert all(each.training for each in model.modules())
    assert (model.config._attn_implementation, model.config.to_dict()) == ("eager", config)
    (graph,) = (tmp_path / "module").glob("*.pxir")
    assert graph.read_text().count("= attention ") == 2
    layers = [f"cache.layers.{n}.{part}" for n in "01" for part in ("keys", "values")]
    shapes = {name: each.shape for name, each in module.state().items() if not each.any()}
    assert shapes == {"cache.position": (), **dict.fromkeys(layers, (1, 2, CONTEXT, 8))}

    def after_an_error(part):
        if module.state()["cache.position"]:
            with pytest.raises(RuntimeError, match="the context of 12 tokens has no room"):
                module(ids.numpy())
        return module(part)

    assert_follows(after_an_error, ids, logits := model(ids).logits)
    module.reset()
    np.testing.assert_allclose(module(ids.numpy()), logits[0, -1], atol=1e-4)


@slow
def test_the_least_context(exported):
    model, ids = made(CAUSAL["gpt2"]()), tokens(2)
    module = exported(model, context=2)
    got = [module(each.numpy()) for each in ids.split(1, dim=1)]
    np.testing.assert_allclose(got, model(ids).logits[0], atol=1e-4)


@slow
@pytest.mark.parametrize(
    ("name", "dtype"), [("t5", torch.float32), ("t5", torch.bfloat16), ("bart", torch.float32)]
)
def test_text_to_text(exported, name, dtype):
    model = made(TEXT_TO_TEXT[name](), hf.AutoModelForSeq2SeqLM, dtype=dtype)
    module, ids = exported(model), tokens(CONTEXT)
    with pytest.raises(RuntimeError, match="call encode first"):
        module.decode(ids.numpy())
    for source in map(tokens, [CONTEXT, 5, 1]):
        module.encode(source.numpy())
        rounded = None if dtype is torch.float32 else model(source, decoder_input_ids=ids).logits
        exact = copy.deepcopy(model).float()(source, decoder_input_ids=ids).logits
        assert_follows(module.decode, ids, exact, rounded)


@slow
def test_whisper_reads_samples(exported):
    model, ids = apps.whisper(VOCABULARY), tokens(CONTEXT)
    module, extractor = exported(model), hf.WhisperFeatureExtractor(chunk_length=1)
    for length in (16000, 5001, 1):
        sound = apps.chirp(length)
        module.encode(sound[None])
        features = extractor(sound, sampling_rate=16000, return_tensors="pt").input_features
        assert_follows(module.decode, ids, model(features, decoder_input_ids=ids).logits)
    with pytest.raises(pyxc.PyxcError, match="16000"):
        module.encode(apps.chirp(16001)[None])


def test_the_trial_allows_for_codes_that_a_last_bit_moves():
    def logits(x):
        return [(x * 8).round() + 1]

    x = torch.full((4,), 0.3125)
    wanted, again = logits(x), lambda: logits(x)
    trials.require_same(logits(x + 1e-7), wanted, again, torch.float32)
    with pytest.raises(pyxc.PyxcError, match="other logits"):
        trials.require_same(logits(x + 1), wanted, again, torch.float32)


def local_attention():
    """It takes the length of the keys for the position."""
    layers = {"num_layers": 1, "attention_types": [[["local"], 1]], "window_size": 3}
    return made(hf.GPTNeoConfig(vocab_size=VOCABULARY, hidden_size=16, num_heads=2, **layers))


def dynamic_rope():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    return made(hf.LlamaConfig(**SIZES, rope_parameters=rope))


def seq2seq(name):
    return made(TEXT_TO_TEXT[name](), hf.AutoModelForSeq2SeqLM)


def sized_by_the_position():
    sizes = {"hidden_size": 16, "word_embed_proj_dim": 16, "ffn_dim": 16, "num_attention_heads": 2}
    return made(hf.OPTConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes))


REFUSED = {
    "OPTForCausalLM makes a tensor whose size depends": (sized_by_the_position, 8),
    "must be a PreTrainedModel, not Linear": (lambda: torch.nn.Linear(2, 2), 8),
    "LlamaModel does not generate text": (lambda: made(CAUSAL["llama"](), hf.AutoModel), 8),
    "is on meta": (lambda: made(CAUSAL["llama"]()).to("meta"), 8),
    "an integer of at least 2, not 1": (lambda: made(CAUSAL["gpt2"]()), 1),
    "13 tokens is beyond the model's positions": (lambda: made(CAUSAL["gpt2"]()), 13),
    "17 tokens is beyond the model's positions": (lambda: apps.whisper(VOCABULARY, 16), 17),
    "13 tokens is beyond the encoder's positions": (lambda: seq2seq("bart"), 13),
    "is a LinearAttentionLayer": (lambda: made(hf.MambaConfig(**SIZES)), 8),
    "keeps no keys and values": (lambda: made(hf.OpenAIGPTConfig(**SIZES)), 8),
    "gives other logits with a cache of fixed size": (local_attention, 12),
    "branches in Python on the position": (dynamic_rope, 8),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_work_is_refused(reason, tmp_path):
    make, context = REFUSED[reason]
    if make is sized_by_the_position and torch.__version__ < "2.12":
        reason = "OPTForCausalLM branches in Python on the position"
    with pytest.raises(pyxc.PyxcError, match=reason):
        export(make(), tmp_path / "module", context=context)
    assert not list(tmp_path.iterdir())
