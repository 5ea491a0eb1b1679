"""Times `DistributedDataParallel` on the device against the same on CPU tensors, over loopback.

    python -m tools.benchmark_distributed [--ranks N] [--rounds N] [WORKLOAD...]

The method is that of `tools.benchmark`. The ranks divide the cores, and each has a whole batch.
"""

import statistics

from tools import benchmark, benchmark_options, benchmark_report
from tools.workloads import WORKLOADS

SIDES = ("lazy", "on_device")


def speed_row(name: str, rounds: int, ranks: int) -> list[str]:
    results = benchmark.measure(name, ["eager", *SIDES], rounds, ranks)
    examples = ranks * len(WORKLOADS[name].make_batch()[0])
    rates = {side: examples / statistics.median(each["rounds"]) for side, each in results.items()}
    cells = [f"{rates[side]:,.0f} ({benchmark_report.speed_up(results, side)})" for side in SIDES]
    return [WORKLOADS[name].title, f"{rates['eager']:,.0f}", *cells]


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    options = benchmark_options.parse(parser, "training")
    if options.ranks < 2:
        parser.error("there must be at least 2 ranks")
    benchmark_report.print_table(
        ["Examples a second (speed-up)", "CPU", *map(benchmark_report.TITLES.get, SIDES)],
        [speed_row(name, options.rounds, options.ranks) for name in options.workloads],
    )


if __name__ == "__main__":
    main()
