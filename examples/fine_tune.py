"""Fine-tunes DistilBERT on the pyxc device. Stop it at any time, and run it again to resume.

    python -m examples.fine_tune FOLDER [--model NAME] [--steps N] [--device cpu] [--no-dropout]

The reviews are made up from a few words. The model is downloaded from huggingface.co on first use,
about 270 MB.
"""

import argparse
import itertools
import random
from pathlib import Path

import torch
import transformers as hf
from torch.utils.data import DataLoader

import pyxc

THINGS = "film book meal hotel concert game lecture trip".split()
OPINIONS = "awful dull dreadful poor tedious".split(), "wonderful superb lovely great fun".split()
BATCH, LENGTH, SAVE_EVERY = 8, 12, 5


def reviews(tokenizer: hf.PreTrainedTokenizerBase, count: int, seed: int) -> list[dict]:
    """All have one length, since each shape is a graph of its own."""
    choose, examples = random.Random(seed).choice, []
    for label in (choose([0, 1]) for _ in range(count)):
        text = f"the {choose(THINGS)} was {choose(OPINIONS[label])}"
        tokens = tokenizer(text, padding="max_length", max_length=LENGTH, return_tensors="pt")
        examples.append({name: tokens[name][0] for name in ("input_ids", "attention_mask")})
        examples[-1]["labels"] = label
    return examples


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", choices=["pyxc", "cpu"], default="pyxc")
    parser.add_argument("--no-dropout", action="store_true", help="to compare the two devices")
    options = parser.parse_args(arguments)

    device = pyxc.device() if options.device == "pyxc" else torch.device("cpu")
    generator = torch.pyxc if options.device == "pyxc" else torch
    torch.manual_seed(0)
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    # With the hub's kernels on, `train()` refuses a device that they do not know.
    model = hf.AutoModelForSequenceClassification.from_pretrained(options.model, use_kernels=False)
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    schedule = hf.get_linear_schedule_with_warmup(optimizer, 2, options.steps)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    path, done = options.folder / "checkpoint.pt", 0
    if path.exists():
        saved = torch.load(path, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        generator.set_rng_state(saved["random"])
        done = saved["step"]

    def run(batch: dict) -> hf.modeling_outputs.SequenceClassifierOutput:
        with torch.autocast(device.type, torch.bfloat16):
            return model(**{name: tensor.to(device) for name, tensor in batch.items()})

    examples = reviews(tokenizer, BATCH * options.steps, seed=0)[BATCH * done :]
    model.train(not options.no_dropout)
    loader = DataLoader(examples, BATCH, num_workers=1, generator=torch.Generator())
    for step, batch in zip(itertools.count(done + 1), loader):
        loss = run(batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        print(f"step {step}  loss {loss.item():.6f}", flush=True)
        if step % SAVE_EVERY == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            options.folder.mkdir(parents=True, exist_ok=True)
            torch.save(state | {"random": generator.get_rng_state(), "step": step}, f"{path}.new")
            Path(f"{path}.new").replace(path)

    model.eval()
    unseen = reviews(tokenizer, 4 * BATCH, seed=1)
    with torch.no_grad():
        guesses = torch.cat(
            [run(batch).logits.argmax(1).cpu() for batch in DataLoader(unseen, BATCH)]
        )
    right = sum(
        guess == each["labels"] for guess, each in zip(guesses.tolist(), unseen, strict=True)
    )
    print(f"{right} of {len(unseen)} further reviews are right")


if __name__ == "__main__":
    main()
