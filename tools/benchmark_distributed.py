"""Times `DistributedDataParallel` on the device against the same on CPU tensors, over loopback.

    python -m tools.benchmark_distributed [--ranks N] [--rounds N] [WORKLOAD...]

The method is that of `tools.benchmark`. The ranks divide the cores, and each has a whole batch.
"""

import argparse
import statistics

from tools import benchmark, benchmark_report
from tools.workloads import WORKLOADS

SIDES = ("lazy", "on_device")


def speed_row(name: str, rounds: int, ranks: int) -> list[str]:
    results = benchmark.measure(name, ["eager", *SIDES], rounds, ranks)
    examples = ranks * len(WORKLOADS[name].make_batch()[0])
    rates = {side: examples / statistics.median(each["rounds"]) for side, each in results.items()}
    cells = [f"{rates[side]:,.0f} ({benchmark_report.speed_up(results, side)})" for side in SIDES]
    return [WORKLOADS[name].title, f"{rates['eager']:,.0f}", *cells]


def main() -> None:
    known = [name for name, each in WORKLOADS.items() if each.kind == "training"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(known))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(known):
        parser.error(f"no workload is called {min(unknown)}; choose from {', '.join(known)}")
    if min(options.ranks, options.rounds) < 2:
        parser.error("there must be at least 2 ranks and 2 rounds")
    benchmark_report.print_table(
        ["Examples a second (speed-up)", "CPU", *map(benchmark_report.TITLES.get, SIDES)],
        [speed_row(name, options.rounds, options.ranks) for name in options.workloads or known],
    )


if __name__ == "__main__":
    main()
