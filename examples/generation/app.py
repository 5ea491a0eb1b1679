"""Continues each prompt with the likeliest tokens. It needs no PyTorch.

    python examples/generation/app.py writer.pyxc "The compiler is" "Once upon a time"

Beside pyxc's slim install, it needs `tokenizers`.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import pyxc

NEW_TOKENS = 24


def main(folder: str, *prompts: str) -> None:
    writer = pyxc.load(folder)
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on, only a compiled one encodes.
        tokenizer = tokenizer.compile()
    for prompt in prompts:
        writer.reset()
        ids = list(tokenizer.encode(prompt).ids)
        ids.append(writer.prefill(np.array([ids], np.int64)).argmax())
        for _ in range(NEW_TOKENS - 1):
            ids.append(writer.decode(np.array([ids[-1:]], np.int64)).argmax())
        print(repr(tokenizer.decode(ids)))


if __name__ == "__main__":
    main(*sys.argv[1:])
