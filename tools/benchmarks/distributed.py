"""Times `DistributedDataParallel` on the device against the same on CPU tensors, over loopback.

    python -m tools.benchmarks.distributed [--ranks N] [--rounds N] [WORKLOAD...]

The method is that of `fixed_shapes`. The ranks divide the cores, and each has a whole batch.
"""

import statistics

from tools import benchmark_options
from tools.benchmarks import fixed_shapes, report
from tools.benchmarks.workloads import WORKLOADS

SIDES = ("lazy", "on_device")


def speed_row(name: str, rounds: int, ranks: int) -> list[str]:
    results = fixed_shapes.measure(name, ["eager", *SIDES], rounds, ranks)
    examples = ranks * len(WORKLOADS[name].make_batch()[0])
    rates = {side: examples / statistics.median(each["rounds"]) for side, each in results.items()}
    cells = [f"{rates[side]:,.0f} ({report.speed_up(results, side)})" for side in SIDES]
    return [WORKLOADS[name].title, f"{rates['eager']:,.0f}", *cells]


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    options = benchmark_options.parse(parser, "training")
    if options.ranks < 2:
        parser.error("there must be at least 2 ranks")
    report.print_table(
        ["Examples a second (speed-up)", "CPU", *map(report.TITLES.get, SIDES)],
        [speed_row(name, options.rounds, options.ranks) for name in options.workloads],
    )


if __name__ == "__main__":
    main()
