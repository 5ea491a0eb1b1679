"""Exports SmolLM2 with weights of 4 bits, for `app.py` and `chat.c`.

    python examples/chat/export.py chat.pyxc [MODEL]

It needs `torchao`. The default model is downloaded from huggingface.co on first use, about 270 MB.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Regex, Tokenizer, pre_tokenizers
from torchao import quantization as ao
from transformers.convert_slow_tokenizer import bytes_to_unicode

from pyxc.integrations.transformers import export

CONTEXT = 2048


def quantize(model: hf.PreTrainedModel) -> None:
    """The embedding and the head are rounded alike, so the module stores them once."""
    groups = ao.PerGroup(32)
    ao.quantize_(
        model,
        ao.IntxWeightOnlyConfig(torch.int4, groups),
        lambda module, _: isinstance(module, torch.nn.Embedding),
    )
    ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, groups))


def tables_for_c(tokenizer: Tokenizer) -> str:
    """The tokens, the merges and the kinds of characters, as `tokenizer.c` reads them."""
    saved = json.loads(tokenizer.to_str())
    splits = [each["type"] for each in saved["pre_tokenizer"].get("pretokenizers", [])]
    if saved["normalizer"] or splits != ["Digits", "ByteLevel"]:
        raise ValueError("tokenizer.c splits text as SmolLM2 does, and this tokenizer does not")
    ids, special = tokenizer.get_vocab(), tokenizer.get_added_tokens_decoder()
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    tokens = [
        f"1 {text.encode().hex()}"
        if number in special
        else f"0 {bytes(map(byte_of.get, text)).hex()}"
        for text, number in sorted(ids.items(), key=lambda pair: pair[1])
    ]
    merges = [f"{ids[x]} {ids[y]} {ids[x + y]}" for x, y in saved["model"]["merges"]]
    tables = tokens, merges, list(_ranges_of_characters())
    return "".join(f"{line}\n" for table in tables for line in [len(table), *table])


def _ranges_of_characters() -> Iterator[str]:
    """The library says which are letters, numbers and spaces, since C does not know Unicode."""
    everything = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    for kind, pattern in {"L": r"\p{L}", "N": r"\p{N}", "S": r"\s"}.items():
        split = pre_tokenizers.Split(Regex(f"[^{pattern}]+"), "removed")
        for run, _ in split.pre_tokenize_str(everything):
            yield f"{kind} {ord(run[0])} {ord(run[-1])}"


def main(folder: str, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(name).backend_tokenizer
    tables = tables_for_c(tokenizer)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    quantize(model)
    export(model, folder, context=min(CONTEXT, model.config.max_position_embeddings))
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    Path(folder, "tokenizer.txt").write_text(tables)


if __name__ == "__main__":
    main(*sys.argv[1:])
