"""Trains a small transformer on the source of Python's standard library, on the pyxc device.

python -m examples.demo [--steps N]
"""

import argparse
import copy
import statistics
import sysconfig
import time
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress, TextColumn

import pyxc
from tools.models import GPT, classification_loss

CHARACTERS, CONTEXT, BATCH = 128, 64, 16
PROMPT = '''class Reader:
    """Reads a file."""

    def __init__(self, name):
        self.'''


def library_text() -> torch.Tensor:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(file.read_text(encoding="ascii", errors="ignore") for file in files)
    return torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)


class Trainer:
    def __init__(self, model: GPT, text: torch.Tensor, device: torch.device, steps: int) -> None:
        self.model, self.text, self.device = model.to(device), text, device
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, steps)
        # After its first few calls this runs as one program, and its Python is skipped.
        self.learn = self._learn if device.type == "cpu" else pyxc.jit(self._learn)

    def _learn(self, batch: torch.Tensor) -> torch.Tensor:
        loss = classification_loss(self.model(batch[:, :-1]), batch[:, 1:])
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def step(self) -> float:
        starts = torch.randint(len(self.text) - CONTEXT, (BATCH, 1))
        loss = self.learn(self.text[starts + torch.arange(CONTEXT + 1)].long())
        self.schedule.step()
        return loss.item()

    def seconds_per_step(self) -> float:
        times = []
        for _ in range(5):
            start = time.perf_counter()
            self.step()
            times.append(time.perf_counter() - start)
        return statistics.median(times)


@torch.no_grad()
def sample(model: GPT, device: torch.device, length: int) -> str:
    characters = list(PROMPT.encode())
    for _ in range(length):
        logits = model(torch.tensor([characters[-CONTEXT:]], device=device))[0, -1]
        characters.append(int(torch.multinomial((logits / 0.6).softmax(0).cpu(), 1)))
    return bytes(characters).decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    # By default the first steps are replayed while the compiler works. The timing needs it done.
    pyxc.config.execution = "compiled"
    torch.manual_seed(0)
    console, text, device = Console(highlight=False), library_text(), pyxc.device()
    model = GPT(CHARACTERS, CONTEXT, width=128, heads=4, layers=2)
    eager = Trainer(copy.deepcopy(model), text, torch.device("cpu"), steps)
    trainer = Trainer(model, text, device, steps)

    console.print(f"Training on {len(text):,} characters. The first two steps compile.")
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[loss]}"))
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("Training", total=steps, loss="")
        for step in range(1, steps + 1):
            loss = f"loss {trainer.step():.3f}"
            progress.update(task, advance=1, loss=loss)
            if step in (1, steps) or step % 100 == 0:
                console.print(f"step {step:>5}  {loss}")

    console.rule("Sample")
    console.print(sample(model, device, 300), markup=False, emoji=False)
    console.rule("Speed")
    rounds = [(eager.seconds_per_step(), trainer.seconds_per_step()) for _ in range(5)]
    theirs, ours = (statistics.median(side) for side in zip(*rounds, strict=True))
    console.print(f"A step takes {ours * 1e3:.1f} ms on pyxc and {theirs * 1e3:.1f} ms in eager:")
    console.print(f"{theirs / ours:.2f} times eager's speed.")
    console.rule("Metrics")
    console.print(pyxc.metrics.report())


if __name__ == "__main__":
    main()
