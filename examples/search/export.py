"""Exports a sentence encoder for `app.py`, once, for every batch size and text length.

    python examples/search/export.py encoder.pyxc [MODEL]

The default model is downloaded from huggingface.co on first use, about 90 MB.
"""

import sys
from pathlib import Path

import torch
import transformers as hf
from torch.export import Dim

import pyxc


class Encoder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = hf.AutoModel.from_pretrained(name)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        tokens = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((tokens * mask[..., None]).sum(1), dim=1)


def main(folder: str, name: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
    encoder, tokenizer = Encoder(name).eval(), hf.AutoTokenizer.from_pretrained(name)
    longest = encoder.model.config.max_position_embeddings
    batch = tokenizer(["An example.", "And a longer one."], padding=True, return_tensors="pt")
    sizes = {0: Dim("batch"), 1: Dim("length", max=longest)}
    example = batch.input_ids, batch.attention_mask
    pyxc.export(encoder, example, folder, dynamic_shapes=(sizes, sizes))
    tokenizer.backend_tokenizer.enable_truncation(longest)
    tokenizer.backend_tokenizer.enable_padding(pad_id=tokenizer.pad_token_id)
    tokenizer.backend_tokenizer.save(str(Path(folder, "tokenizer.json")))


if __name__ == "__main__":
    main(*sys.argv[1:])
