"""Tiny models with random weights, saved as the examples' `export.py` expect to find them."""

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = "[PAD] [UNK] a compiler runs fast cats sleep all day".split()


def _save(model, folder):
    words = Tokenizer(models.WordPiece({x: n for n, x in enumerate(WORDS)}, unk_token="[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    for part in (model.eval(), tokenizer):
        part.save_pretrained(folder)
    return model, tokenizer.backend_tokenizer


def save_encoder(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    return _save(hf.BertModel(hf.BertConfig(vocab_size=10, num_hidden_layers=1, **sizes)), folder)


def save_writer(folder):
    torch.manual_seed(0)
    config = hf.GPT2Config(vocab_size=10, n_embd=64, n_head=2, n_layer=1, initializer_range=1.0)
    return _save(hf.GPT2LMHeadModel(config), folder)


def continuation(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt) :]
