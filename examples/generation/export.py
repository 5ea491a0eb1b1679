"""Exports a language model for `app.py`. Its key-value cache becomes the module's state.

    python examples/generation/export.py writer.pyxc [MODEL]

The default model is downloaded from huggingface.co on first use, about 350 MB.
"""

import sys
from pathlib import Path

import torch
import transformers as hf
from torch.export import Dim

import pyxc

CONTEXT = 128


class Writer(torch.nn.Module):
    """Appends tokens to its cache, and scores each token that could come next."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = hf.AutoModelForCausalLM.from_pretrained(name)
        config = self.model.config
        heads = config.num_attention_heads
        self.cache = hf.StaticCache(config, max_cache_len=CONTEXT)
        self.cache.early_initialization(1, heads, config.hidden_size // heads, torch.float32, "cpu")

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, past_key_values=self.cache, logits_to_keep=1).logits[0, -1]


def main(folder: str, name: str = "distilbert/distilgpt2") -> None:
    writer, ids = Writer(name).eval(), torch.arange(4)[None]
    pyxc.export(
        {"prefill": writer, "decode": writer},
        {"prefill": (ids,), "decode": (ids[:, :1],)},
        folder,
        dynamic_shapes={"prefill": ({1: Dim("length", max=CONTEXT - 1)},)},
    )
    hf.AutoTokenizer.from_pretrained(name).backend_tokenizer.save(
        str(Path(folder, "tokenizer.json"))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
