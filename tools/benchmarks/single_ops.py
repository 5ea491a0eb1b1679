"""Times the single ops, and writes into a cache, in which a poor algorithm would show most.

    python -m tools.benchmarks.single_ops [PROBE...]

Eager and the device's two modes each have a process, and take turns. A step ends with a read.
"""

import functools
import itertools
import math
import statistics
from collections.abc import Callable

import torch
import torch.nn.functional as F

import pyxc
from tools import benchmark_options
from tools.benchmarks.auto import side
from tools.benchmarks.auto_scenarios import Side, seconds_for
from tools.benchmarks.report import print_table

ROUNDS = 5
SECONDS_PER_ROUND = 0.2
WARM_UP_STEPS = 4
TOLERANCE = 2e-3
LONG = 10_000_000

Step = Callable[[], torch.Tensor]


def on_random(function: Callable[[torch.Tensor], torch.Tensor], *shape: int) -> Step:
    x = torch.randn(shape).to(Side.device)
    return lambda: function(x).abs().sum()


def on_positive_definite(function: Callable[[torch.Tensor], torch.Tensor], order: int) -> Step:
    a = torch.randn(order, order)
    a = (a @ a.T / order + torch.eye(order)).to(Side.device)
    return lambda: function(a).abs().sum()


def cache_write(positions: int) -> Step:
    """Stores a token of 2 KB, and reads it back."""
    cache = torch.zeros(1, 8, positions, 64).to(Side.device)
    token, places = torch.randn(1, 8, 64).to(Side.device), itertools.cycle(range(1, positions - 1))

    def step() -> torch.Tensor:
        place = next(places)
        cache[:, :, place] = token
        return cache[:, :, place].abs().sum()

    return step


def causal_attention(x: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(x, x, x, is_causal=True)


PROBES: dict[str, tuple[str, Callable[[], Step]]] = {
    "small_cache": ("A token into a cache of 1 MB", lambda: cache_write(512)),
    "large_cache": ("A token into a cache of 64 MB", lambda: cache_write(32768)),
    "attention": (
        "Causal attention over 8,192 tokens",
        lambda: on_random(causal_attention, 1, 4, 8192, 32),
    ),
    "topk": (
        "`topk(50)` of 8 rows of 50,257",
        lambda: on_random(lambda x: x.topk(50).values, 8, 50257),
    ),
    "argmax": ("`argmax` of ten million", lambda: on_random(torch.argmax, LONG)),
    "median": ("`median` of ten million", lambda: on_random(torch.median, LONG)),
    "sort": ("`sort` of ten million", lambda: on_random(lambda x: x.sort().values[::999], LONG)),
    "fft": ("`rfft` of 2²⁰ points", lambda: on_random(torch.fft.rfft, 2**20)),
    "cholesky": (
        "`cholesky` of order 512, by fallback",
        lambda: on_positive_definite(torch.linalg.cholesky, 512),
    ),
    "eigvalsh": (
        "`eigvalsh` of order 256, by fallback",
        lambda: on_positive_definite(torch.linalg.eigvalsh, 256),
    ),
}


@functools.lru_cache(maxsize=1)
def step_of(name: str) -> Step:
    torch.manual_seed(0)
    pyxc.config.fallback = "allow"
    return PROBES[name][1]()


def warm_up(name: str) -> float:
    """Runs until every compile has ended, and gives the last result."""
    for _ in range(WARM_UP_STEPS):
        result = float(step_of(name)())
        if Side.device.type != "cpu":
            pyxc.sync(wait=True)
    return result


def one_round(name: str) -> float:
    step, times = step_of(name), list[float]()
    while sum(times) < SECONDS_PER_ROUND:
        times.append(seconds_for(lambda: float(step())))
    return statistics.median(times)


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    chosen = benchmark_options.parse_names(parser, "probe", PROBES).probes
    rows = []
    with side("eager") as eager, side("compiled") as compiled, side("auto") as auto:
        sides = (eager, compiled, auto)
        for name in chosen:
            wanted, *results = (call(warm_up, name) for call in sides)
            if not all(math.isclose(each, wanted, rel_tol=TOLERANCE) for each in results):
                raise SystemExit(f"{name} gives {results}, where eager gives {wanted}")
            rounds = [[call(one_round, name) for call in sides] for _ in range(ROUNDS)]
            times = (statistics.median(each) for each in zip(*rounds, strict=True))
            rows.append([PROBES[name][0], *(f"{each * 1e3:.3g}" for each in times)])
    print_table(["Step, ms", "Eager", "`compiled`", "`auto`"], rows)


if __name__ == "__main__":
    main()
