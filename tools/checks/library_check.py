"""Runs pretrained models through their libraries, on the device and on the CPU, and compares.

    python -m tools.checks.library_check [JOB...]

It downloads the models, and needs the `dev` extra and `sentence-transformers`. Training and
encoding are in `compiled` mode, and generation in `auto`. A fallback is an error.
"""

import contextlib
import io
import os
import sys
import tempfile
from typing import Any

import numpy as np
import torch
import transformers as hf

import pyxc
from examples import fine_tune

TEXTS = ["A compiler turns one language into another.", "Right results come first, and then speed."]


def distilbert(device: torch.device) -> list[float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as out:
        fine_tune.main([folder, "--steps=6", "--no-dropout", f"--device={device.type}"])
    return [float(line.split()[-1]) for line in out.getvalue().splitlines()[:-1]]


def trainer(device: torch.device) -> list[float]:
    from accelerate.state import AcceleratorState

    os.environ["ACCELERATE_TORCH_DEVICE"] = device.type
    AcceleratorState._reset_state(reset_partial_state=True)
    name = "distilbert/distilbert-base-uncased"
    no_dropout = dict.fromkeys(["dropout", "attention_dropout", "seq_classif_dropout"], 0)
    model = hf.AutoModelForSequenceClassification.from_pretrained(
        name, use_kernels=False, **no_dropout
    )
    data = fine_tune.reviews(hf.AutoTokenizer.from_pretrained(name), 32, seed=0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        settings = {"max_steps": 4, "logging_steps": 1, "save_strategy": "no", "disable_tqdm": True}
        arguments = hf.TrainingArguments(folder, use_cpu=device.type == "cpu", **settings)
        run = hf.Trainer(model, arguments, train_dataset=data)
        run.train()
    return [row["loss"] for row in run.state.log_history if "loss" in row]


def lora(device: torch.device) -> list[float]:
    import peft

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    base = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_kernels=False)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4)).to(device)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)
    ids = hf.AutoTokenizer.from_pretrained(name)(TEXTS[0], return_tensors="pt").input_ids.to(device)
    losses = []
    for _ in range(4):
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def sentences(device: torch.device) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device=device).encode(
        TEXTS
    )


def generation(device: torch.device) -> str:
    write = hf.pipeline("text-generation", "distilbert/distilgpt2", device=device)
    return write("The compiler is", max_new_tokens=12, do_sample=False)[0]["generated_text"]


def whisper(device: torch.device) -> str:
    listen = hf.pipeline("automatic-speech-recognition", "openai/whisper-tiny", device=device)
    tone = np.sin(np.arange(16000, dtype=np.float32) / 5)
    return listen(tone, generate_kwargs={"max_new_tokens": 8})["text"]


# Each with the difference that it may have, as a share of its largest value. Text must be equal.
JOBS: dict[Any, float | None] = {
    distilbert: 2e-2,
    trainer: 1e-3,
    lora: 1e-3,
    sentences: 1e-4,
    generation: None,
    whisper: None,
}


def main(names: list[str]) -> int:
    jobs = {job.__name__: job for job in JOBS}
    if unknown := set(names) - set(jobs):
        raise SystemExit(f"no job is called {min(unknown)}; choose from {', '.join(jobs)}")
    pyxc.config.fallback, failures = "error", 0
    for job in map(jobs.get, names or jobs):
        pyxc.config.execution = "compiled" if JOBS[job] else "auto"
        pyxc.metrics.reset()
        results = []
        for device in (pyxc.device(), torch.device("cpu")):
            torch.manual_seed(0)
            results.append(job(device))
        if JOBS[job]:
            ours, theirs = map(np.array, results)
            error = np.abs(ours - theirs).max() / np.abs(theirs).max()
            is_right, finding = error <= JOBS[job], f"off by {error:.1e}"
        else:
            is_right, finding = results[0] == results[1], repr(results[0])
        failures += not is_right
        compiles = pyxc.metrics.counters()["compiles"]
        print(
            f"{job.__name__}: {'ok' if is_right else 'WRONG'}, {finding}, {compiles} compiles",
            flush=True,
        )
    return min(failures, 1)


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
