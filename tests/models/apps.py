"""Tiny models with random weights, saved as the examples' `export.py` expect to find them."""

import numpy as np
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

WORDS = "[PAD] [UNK] a compiler runs fast cats sleep all day".split()
SMALL_STACKS = {"d_model": 16} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}


def _save(model, folder, words=None):
    if words is None:
        words = Tokenizer(models.WordPiece({x: n for n, x in enumerate(WORDS)}, unk_token="[UNK]"))
        words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token=words.id_to_token(0))
    for part in (model.eval(), tokenizer):
        part.save_pretrained(folder)
    return model, tokenizer.backend_tokenizer


def save_encoder(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    return _save(hf.BertModel(hf.BertConfig(vocab_size=10, num_hidden_layers=1, **sizes)), folder)


def writer():
    torch.manual_seed(0)
    config = hf.GPT2Config(vocab_size=10, n_embd=64, n_head=2, n_layer=1, initializer_range=1.0)
    return hf.GPT2LMHeadModel(config).eval()


def byte_level_tokenizer(texts, size):
    """It splits text as SmolLM2's does."""
    words = Tokenizer(models.BPE())
    splits = pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.pre_tokenizer, words.decoder = pre_tokenizers.Sequence([*splits]), decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=special, show_progress=False)
    words.train_from_iterator(texts, trainer)
    return words


def save_assistant(folder, template):
    words = byte_level_tokenizer([template, *WORDS], 128)
    torch.manual_seed(0)
    config = hf.LlamaConfig(
        vocab_size=words.get_vocab_size(),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=700,
        initializer_range=0.5,
        tie_word_embeddings=True,
    )
    return _save(hf.LlamaForCausalLM(config), folder, words)


def save_transcriber(folder):
    """Its last tokens are the start, two languages, the task, and that for no timestamps."""
    model = whisper(len(WORDS) + 5, 16)
    model.generation_config = hf.GenerationConfig(
        decoder_start_token_id=10,
        lang_to_id={"<|en|>": 11, "<|de|>": 12},
        task_to_id={"transcribe": 13},
        no_timestamps_token_id=14,
        is_multilingual=True,
        eos_token_id=0,
        pad_token_id=0,
        suppress_tokens=[1, *range(10, 15)],
        begin_suppress_tokens=[0],
        max_length=16,
    )
    return _save(model, folder)


def continuation(model, prompt, count, end=None):
    ids = list(prompt)
    for _ in range(count):
        if (token := int(model(torch.tensor([ids])).logits[0, -1].argmax())) == end:
            break
        ids.append(token)
    return ids[len(prompt) :]


def whisper(vocabulary, positions=32):
    """It hears one second."""
    torch.manual_seed(0)
    config = hf.WhisperConfig(
        vocab_size=vocabulary,
        max_source_positions=50,
        max_target_positions=positions,
        init_std=0.5,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
        **SMALL_STACKS,
    )
    return hf.WhisperForConditionalGeneration(config).eval()


def chirp(samples):
    noise = np.random.default_rng(0).normal(0, 0.01, samples)
    return np.float32(np.sin(np.arange(samples) ** 2 / 2e4) / 2 + noise)
