"""What `tools.benchmarks.auto` runs in each side's process. None of it calls `pyxc.sync()`."""

import functools
import itertools
import random
import time
from collections.abc import Callable

import psutil
import torch

import pyxc
from pyxc.support import stats
from tools import models
from tools.benchmarks.scripts import paragraphs

EXPRESSIONS = [
    lambda x: x * 2 + 1,
    lambda x: x @ x.T,
    lambda x: x.softmax(1),
    lambda x: (x > 0).sum(),
    lambda x: x.sin().mean(0),
    lambda x: x[1:, ::2].cumsum(1),
    lambda x: torch.cat([x, -x]).argmax(0),
    lambda x: torch.where(x > 0, x, 0).sqrt(),
    lambda x: x.sort().values,
    lambda x: torch.randn_like(x).abs(),
    lambda x: torch.linalg.det(x @ x.T),
    lambda x: torch.arange(4, device=x.device) ** 2,
]


class Side:
    device = torch.device("cpu")


def start(mode: str, cache: str) -> None:
    if mode != "eager":
        pyxc.config.execution, pyxc.config.cache_dir, pyxc.config.fallback = mode, cache, "error"
        Side.device = pyxc.device()
    torch.manual_seed(0)
    random.seed(0)


def counter(name: str) -> int:
    return pyxc.metrics.counters()[name]


def seconds_for(work: Callable[[], object]) -> float:
    begin = time.perf_counter()
    work()
    return time.perf_counter() - begin


def print_expressions() -> list[float]:
    def show(expression: Callable[[torch.Tensor], torch.Tensor]) -> str:
        return str(expression(torch.randn(3, 4).to(Side.device)))

    return [seconds_for(functools.partial(show, each)) for each in EXPRESSIONS]


def generate() -> tuple[int, int]:
    """The compiles after five prompts, and after ten."""
    import transformers

    transformers.logging.disable_progress_bar()
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer, compiles = transformers.AutoTokenizer.from_pretrained(name), []
    model.to(Side.device)
    for text in paragraphs(10):
        prompt = tokenizer(text, return_tensors="pt").to(Side.device)
        model.generate(**prompt, max_new_tokens=12, do_sample=False)
        compiles.append(counter("compiles"))
    return compiles[4], compiles[-1]


def serve_shapes(count: int) -> int:
    """How far the resident memory grows, when every request has a new shape."""
    model = torch.nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True).eval()
    model.to(Side.device)
    sizes = []
    with torch.no_grad():
        for shape in random.sample(list(itertools.product(range(1, 61), range(1, 201))), count):
            model(torch.randn(*shape, 32).to(Side.device)).cpu()
            sizes.append(resident_bytes())
    return sizes[-1] - sizes[0]


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def trainer(model: torch.nn.Module) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    optimizer = torch.optim.AdamW(model.to(Side.device).parameters(), lr=1e-4)

    def step(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        loss = models.classification_loss(model(inputs.to(Side.device)), targets.to(Side.device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


@functools.cache
def gpt_step() -> Callable[..., torch.Tensor]:
    return trainer(models.GPT(vocabulary=256, context=128, width=256, heads=4, layers=4))


def train_gpt(steps: int) -> list[float]:
    """Each step's time. The last includes waiting for all the work."""
    step, times = gpt_step(), []
    for left in reversed(range(steps)):
        batch = torch.randint(256, (2, 8, 128))
        begin = time.perf_counter()
        loss = step(*batch)
        if not left:
            loss.item()
        times.append(time.perf_counter() - begin)
    return times


def train_gpt_on_any_size() -> tuple[int, int]:
    """The compiles after 100 steps on random batch sizes and lengths, and after 200."""
    step, compiles = gpt_step(), []
    for _ in range(200):
        step(*torch.randint(256, (2, random.randint(1, 8), random.randint(8, 128)))).item()
        compiles.append(counter("compiles"))
    return compiles[99], compiles[-1]


def train_gpt_until_compiled(most_seconds: float) -> list[float]:
    step, times = gpt_step(), []
    # Asking for a counter would wait for the running program, so it is read in place.
    while stats.counts["executions"] < 3:
        if sum(times) > most_seconds:
            raise SystemExit(f"warm_up: nothing was compiled in {most_seconds} s")
        times.append(seconds_for(lambda: step(*torch.randint(256, (2, 8, 128)))))
    return times


def train_mlp_keeping_losses(*marks: int) -> list[int]:
    """The resident memory after each of these numbers of steps."""
    step, losses, sizes = trainer(models.mlp(784, 256, 256, 10)), [], []
    for mark in marks:
        while len(losses) < mark:
            losses.append(step(torch.randn(64, 784), torch.randint(10, (64,))))
        sizes.append(resident_bytes())
    return sizes
