"""Measures what a user waits for with default settings and an empty compile cache.

    python -m tools.benchmarks.auto [SCENARIO...]

Each side runs in a process of its own, and only one works at a time. `changing_sizes` downloads
SmolLM2-135M-Instruct.
"""

import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from tools import benchmark_options
from tools.benchmarks import auto_scenarios as scenarios

ROUNDS = 8
STEPS_PER_ROUND = 5
MAX_SECONDS_TO_COMPILE = 900
# Idle worker threads spin for a while, and must not take cores from the other side.
SETTLE_SECONDS = 0.1


@contextlib.contextmanager
def side(mode: str) -> Iterator[Callable[..., Any]]:
    """Calls functions in a new process. `mode` is "eager" or a value of PYXC_EXECUTION."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, context, scenarios.start, (mode, cache)) as process,
    ):

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            time.sleep(SETTLE_SECONDS)
            return process.submit(function, *arguments).result()

        yield call


def expressions() -> str:
    with side("auto") as ours:
        first, *later = ours(scenarios.print_expressions)
    median, worst = (1e3 * each(later) for each in (statistics.median, max))
    return f"the first takes {first:.2f} s; {len(later)} more {median:.1f} ms, at most {worst:.1f}"


def warm_up() -> str:
    with side("eager") as eager, side("auto") as ours, side("compiled") as compiled:
        before = eager(scenarios.train_gpt, 20)
        first, *early = ours(scenarios.train_gpt_until_compiled, MAX_SECONDS_TO_COMPILE)
        usual = statistics.median(before + eager(scenarios.train_gpt, 20))
        compiled(scenarios.train_gpt, 4)
        rounds = [
            [sum(call(scenarios.train_gpt, STEPS_PER_ROUND)) for call in (compiled, ours)]
            for _ in range(2 * ROUNDS)
        ]
    return (
        f"compiled code runs after {len(early)} steps and {first + sum(early):.0f} s; "
        f"those take {statistics.median(early) / usual:.2f} eager steps, at most "
        f"{max(early) / usual:.2f}; then {statistics.median(a / b for a, b in rounds):.2f} times "
        "the speed of `compiled` mode"
    )


def changing_sizes() -> str:
    findings = []
    for title, work in (
        ("training", scenarios.train_gpt_on_any_size),
        ("generate()", scenarios.generate),
    ):
        with side("compiled") as ours:
            early, late = ours(work)
        findings.append(f"{title} makes {late} compiles, {late - early} in its second half")
    return "; ".join(findings)


def server() -> str:
    growths = []
    for mode in ("eager", "auto"):
        with side(mode) as call:
            growths.append(call(scenarios.serve_shapes, 4000) / 2**20)
    return "4,000 shapes add {:.0f} MB in eager, and {:.0f} MB on the device".format(*growths)


def memory() -> str:
    with side("auto") as ours:
        early, late = ours(scenarios.train_mlp_keeping_losses, 500, 10_000)
    growth = f"{late / early - 1:+.1%}"
    return f"{early / 2**20:.0f} MB at step 500, {late / 2**20:.0f} MB at step 10,000: {growth}"


SCENARIOS = {f.__name__: f for f in (expressions, warm_up, changing_sizes, server, memory)}


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    chosen = benchmark_options.parse_names(parser, "scenario", SCENARIOS).scenarios
    for name in [name for name in os.environ if name.startswith("PYXC_")]:
        del os.environ[name]
    for name in chosen:
        print(f"{name}: {SCENARIOS[name]()}", flush=True)


if __name__ == "__main__":
    main()
