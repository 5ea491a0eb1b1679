"""Times exported modules against the `torch.compile` backend, and a process's first result.

    python -m tools.benchmarks.export [--rounds N] [WORKLOAD...]

The method is that of `tools.benchmarks.fixed_shapes`. Each ratio is the median over the rounds.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools import benchmark_options
from tools.benchmarks import fixed_shapes, report, sides
from tools.benchmarks.workloads import WORKLOADS

BACKENDS = ("on_device", "on_cpu_tensors")
STARTS = 9
FIRST_RESULT = """
import sys, numpy, pyxc
pyxc.load(sys.argv[1])(numpy.ones((1, 128), numpy.int64))
print(flush=True)
"""


def speed_row(name: str, rounds: int) -> str:
    results = fixed_shapes.measure(name, ["eager", *BACKENDS, *sides.EXPORTS], rounds)

    def ratio(side: str, against: str) -> str:
        return f"{statistics.median(report.ratios(results, side, against)):.2f}"

    faster = min(BACKENDS, key=lambda side: statistics.median(results[side]["rounds"]))
    cells = [ratio("static", "eager"), *(ratio(side, faster) for side in sides.EXPORTS)]
    return f"| {WORKLOADS[name].title} | {' | '.join(cells)} |"


def seconds_to_first_result() -> list[float]:
    workload, times = WORKLOADS["minilm"], []
    with tempfile.TemporaryDirectory() as folder:
        sides.export(workload.make_model().eval(), workload.make_batch()[0], Path(folder), True)
        for _ in range(STARTS):
            start, command = time.perf_counter(), [sys.executable, "-c", FIRST_RESULT, folder]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                if not process.stdout.readline():
                    raise SystemExit("the exported module did not run")
                times.append(time.perf_counter() - start)
    return times


def main() -> None:
    options = benchmark_options.parse(benchmark_options.parser(__doc__), "inference")
    print("| Workload | Static, to eager | Static, to the backend | Dynamic, to the backend |")
    print("|---|---|---|---|")
    for name in options.workloads:
        print(speed_row(name, options.rounds), flush=True)
    times = seconds_to_first_result()
    median = statistics.median(times)
    print(f"\nFrom start to MiniLM's first result: {median:.2f} s (at most {max(times):.2f} s)")


if __name__ == "__main__":
    main()
