"""The two example apps, on tiny models with random weights."""

import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

from examples.generation import app as generate
from examples.generation import export as export_writer
from examples.search import app as search
from examples.search import export as export_encoder

WORDS = "[PAD] [UNK] a compiler runs fast cats sleep all day".split()


def saved(model, folder):
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    for part in (model.eval(), tokenizer):
        part.save_pretrained(folder)
    return tokenizer.backend_tokenizer


@pytest.mark.slow
def test_search(tmp_path, one_build, capsys):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    saved(hf.BertModel(hf.BertConfig(vocab_size=10, num_hidden_layers=1, **sizes)), tmp_path)
    export_encoder.main(str(tmp_path / "module"), str(tmp_path))
    (tmp_path / "notes.txt").write_text("cats sleep all day\n\na compiler runs\nfast\n")
    search.main(str(tmp_path / "module"), str(tmp_path / "notes.txt"), "a compiler runs")
    best, second, _ = capsys.readouterr().out.splitlines()
    assert best == "1.00  a compiler runs"
    assert second < "1.00"


@pytest.mark.slow
def test_generation(tmp_path, one_build, capsys):
    torch.manual_seed(0)
    config = hf.GPT2Config(vocab_size=10, n_embd=16, n_head=2, n_layer=1, initializer_range=1.0)
    model = hf.GPT2LMHeadModel(config)
    words, prompts = saved(model, tmp_path), ["cats sleep all", "compiler"]
    export_writer.main(str(tmp_path / "module"), str(tmp_path))
    generate.main(str(tmp_path / "module"), *prompts)
    for prompt, line in zip(prompts, capsys.readouterr().out.splitlines(), strict=True):
        ids = words.encode(prompt).ids
        for _ in range(generate.NEW_TOKENS):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
        assert len(set(ids)) > 3
        assert line == repr(words.decode(ids))
