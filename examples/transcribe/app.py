"""Writes down the speech in a .wav file, with a line for each 30 seconds. It needs no PyTorch.

    python examples/transcribe/app.py whisper.pyxc speech.wav

Beside pyxc's slim install, it needs `tokenizers`.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import pyxc

RATE = 16000


def read_samples(file: str) -> np.ndarray:
    """One channel at 16 kHz, between -1 and 1."""
    try:
        with wave.open(file) as sound:
            channels, width, rate, count, *_ = sound.getparams()
            data = sound.readframes(count)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"{file} cannot be read as a .wav file: {error}")
    if width != 2 or not data:
        sys.exit(f"{file} has no samples of 16 bits")
    samples = np.frombuffer(data, "<i2").reshape(-1, channels).mean(1) / 2**15
    if rate != RATE:
        # This drops the frequencies that the new rate cannot hold.
        length = max(len(samples) * RATE // rate, 1)
        samples = np.fft.irfft(np.fft.rfft(samples, norm="forward"), length, norm="forward")
    return samples.astype(np.float32)


def transcribe(model, settings: dict, samples: np.ndarray) -> list[int]:
    def logits_after(*ids: int) -> np.ndarray:
        return model.decode(np.array([ids], np.int64))

    model.encode(samples[None])
    languages = settings["languages"]
    language = languages[logits_after(settings["start"])[languages].argmax()]
    logits, ids = logits_after(language, *settings["task"]), []
    logits[settings["never_first"]] = -np.inf
    for _ in range(settings["context"] - 2 - len(settings["task"])):
        logits[settings["never"]] = -np.inf
        if (token := int(logits.argmax())) == settings["end"]:
            break
        ids.append(token)
        logits = logits_after(token)
    return ids


def main(folder: str, file: str) -> None:
    samples, model = read_samples(file), pyxc.load(folder)
    settings = json.loads(Path(folder, "settings.json").read_text())
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # As in the other examples, for tokenizers 1.0 and later.
        tokenizer = tokenizer.compile()
    window = settings["seconds"] * RATE
    for start in range(0, len(samples), window):
        ids = transcribe(model, settings, samples[start : start + window])
        print(tokenizer.decode(ids).strip(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
