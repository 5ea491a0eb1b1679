"""Answers each line that you type, a token at a time. It needs no PyTorch.

    python examples/chat/app.py chat.pyxc

Beside pyxc's slim install, it needs `tokenizers`.
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import pyxc

# The model's chat template. Each turn begins by ending the one before it.
OPENING = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
LONGEST_ANSWER = 256


def answer(model, tokenizer: Tokenizer, prompt: str) -> None:
    """The model's state holds the conversation so far, so it reads only what is new."""
    (end,) = tokenizer.encode("<|im_end|>").ids
    logits, unprinted = model(np.array([tokenizer.encode(prompt).ids], np.int64)), []
    for _ in range(LONGEST_ANSWER):
        if (token := int(logits.argmax())) == end:
            break
        unprinted.append(token)
        # A token may end in the middle of a character.
        if not (text := tokenizer.decode(unprinted)).endswith("\N{REPLACEMENT CHARACTER}"):
            print(text, end="", flush=True)
            unprinted.clear()
        logits = model(np.array([[token]], np.int64))
    print(tokenizer.decode(unprinted))


def main(folder: str) -> None:
    model, opening = pyxc.load(folder), OPENING
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on, only a compiled one encodes.
        tokenizer = tokenizer.compile()
    while print("> ", end="", flush=True) or (line := sys.stdin.readline()):
        try:
            answer(model, tokenizer, opening + TURN.format(line.removesuffix("\n")))
            opening = ""
        except (RuntimeError, pyxc.PyxcError) as error:
            print(f"\n[A new conversation begins: {error}]")
            model.reset()
            opening = OPENING
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])
