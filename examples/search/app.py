"""Finds the lines of a file that are nearest in meaning to a query. It needs no PyTorch.

    python examples/search/app.py encoder.pyxc README.md "how fast is it?"

Beside pyxc's slim install, it needs `tokenizers`.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import pyxc

BATCH, SHOWN = 32, 3


def main(folder: str, file: str, query: str) -> None:
    encoder = pyxc.load(folder)
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on, only a compiled one encodes.
        tokenizer = tokenizer.compile()

    def embed(texts: list[str]) -> np.ndarray:
        encoded = tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encoded], np.int64)
        return encoder(ids, mask=np.array([each.attention_mask for each in encoded], np.int64))

    # Lines of like length waste the least on padding.
    lines = sorted(filter(str.strip, Path(file).read_text(encoding="utf-8").splitlines()), key=len)
    if not lines:
        sys.exit(f"{file} has no text")
    vectors = np.concatenate([embed(lines[at : at + BATCH]) for at in range(0, len(lines), BATCH)])
    scores = vectors @ embed([query])[0]
    for best in np.argsort(-scores)[:SHOWN]:
        print(f"{scores[best]:.2f}  {lines[best]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
