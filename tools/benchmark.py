"""Times pyxc against PyTorch eager, interleaved in one run, and checks that they agree.

    python -m tools.benchmark [--rounds N] [WORKLOAD...]

Each side runs in a process of its own, so that peak memory is its own, and only one side works at
a time. A timed call includes recording, the transfer of its inputs and the read of its result.
Models have random weights, so nothing is downloaded. pyxc starts with an empty compile cache.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from tools.workloads import WORKLOADS

WARM_UP_CALLS = 4
CALLS_PER_ROUND = 5
TOLERANCE = 1e-4
# Idle worker threads spin for a while, and must not take cores from the other side.
SETTLE_SECONDS = 0.1


def serve(connection: Connection, workload: str, side: str) -> None:
    """Runs the workload as often as it is asked to, and answers with times and results."""
    import torch

    import pyxc

    device = pyxc.device() if side == "pyxc" else torch.device("cpu")
    torch.manual_seed(0)
    step: Callable[[], torch.Tensor] = WORKLOADS[workload](device)
    connection.send("ready")
    while calls := connection.recv():
        timed = []
        for _ in range(calls):
            start = time.perf_counter()
            result = step()
            timed.append((time.perf_counter() - start, result.numpy()))
        connection.send((timed, pyxc.metrics.counters()["compiles"]))
    unit = 1 if sys.platform == "darwin" else 1024
    connection.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


@dataclass
class Side:
    connection: Connection
    seconds: list[float] = field(default_factory=list)
    compiles: int = 0

    def run(self, calls: int) -> list[np.ndarray]:
        time.sleep(SETTLE_SECONDS)
        self.connection.send(calls)
        timed, self.compiles = self.connection.recv()
        self.seconds += [seconds for seconds, _ in timed]
        return [result for _, result in timed]

    def finish(self) -> Any:
        self.connection.send(0)
        return self.connection.recv()


def start(workload: str, side: str) -> Side:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(theirs, workload, side), daemon=True).start()
    theirs.close()
    ours.recv()
    return Side(ours)


def with_spread(values: list[float], digits: int) -> str:
    low, median, high = statistics.quantiles(values, n=4)
    return f"{median:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def measure(workload: str, rounds: int) -> list[str]:
    eager, ours = sides = start(workload, "eager"), start(workload, "pyxc")

    def run_both(calls: int) -> float:
        pairs = zip(eager.run(calls), ours.run(calls), strict=True)
        return max(np.abs(got - want).max() / np.abs(want).max() for want, got in pairs)

    error = run_both(WARM_UP_CALLS)
    if not error <= TOLERANCE:
        raise SystemExit(f"{workload}: pyxc differs from eager by {error:.1e} of the largest value")
    first_call, warm_compiles = ours.seconds[0], ours.compiles
    ratios = []
    for _ in range(rounds):
        run_both(CALLS_PER_ROUND)
        medians = [statistics.median(side.seconds[-CALLS_PER_ROUND:]) for side in sides]
        ratios.append(medians[0] / medians[1])
    if ours.compiles != warm_compiles:
        raise SystemExit(f"{workload}: pyxc compiled during the timed calls")
    times = [[1e3 * each for each in side.seconds[WARM_UP_CALLS:]] for side in sides]
    return [
        workload,
        *(with_spread(each, 1) for each in times),
        with_spread(ratios, 2),
        f"{first_call:.1f}",
        " / ".join(f"{side.finish() / 2**20:.0f}" for side in sides),
        f"{error:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {min(unknown)}; choose from {', '.join(WORKLOADS)}")
    if options.rounds < 2:
        parser.error("a spread needs at least 2 rounds")

    columns = ["Workload", "Eager, ms", "pyxc, ms", "Speed-up", "First call, s"]
    table = Table(*columns, "Peak MB, eager / pyxc", "Error", box=box.MARKDOWN)
    console = Console(width=140)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(PYXC_CACHE_DIR=cache, PYXC_EXECUTION="compiled", PYXC_FALLBACK="error")
        for workload in options.workloads or WORKLOADS:
            print(f"Running {workload}", file=sys.stderr)
            table.add_row(*measure(workload, options.rounds))
    console.print(table)
    console.print("Medians, with quartiles in brackets. Error is relative to the largest value.")


if __name__ == "__main__":
    main()
