"""Times pyxc against eager, Inductor, ONNX Runtime and OpenVINO, and checks that they agree.

    python -m tools.benchmarks.fixed_shapes [--rounds N] [--sides SIDE...] [--held-out|WORKLOAD...]

Each side runs in a process of its own, with empty caches, and they take turns. A timed call
includes the transfer of its inputs and the read of its result. Inductor needs a C++ compiler. `make
benchmark` installs what the other peers and the chart need. A peer that is missing is left out.
"""

import argparse
import importlib.util
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from tools import benchmark_options
from tools.benchmarks import machine, report
from tools.benchmarks.sides import SIDES, serve
from tools.benchmarks.workloads import CACHE_LENGTH, EVERY_WORKLOAD, HELD_OUT

WARM_UP_CALLS = 3
SECONDS_PER_ROUND = 0.3
MIN_CALLS, MAX_CALLS = 3, 40
TOLERANCE = 1e-4
ONLY_FOR = {"onnx_runtime": "inference", "openvino": "inference", "jit": "training"}
PACKAGES = {"onnx_runtime": "onnxruntime", "openvino": "openvino"}
# Idle worker threads spin for a while, and must not take cores from the next side.
SETTLE_SECONDS = 0.1

_context = multiprocessing.get_context("spawn")


class Side:
    """A process that takes steps when it is asked to."""

    def __init__(self, workload: str, name: str, folder: str) -> None:
        self.connection, theirs = _context.Pipe()
        # Not a daemon, which could not start Inductor's own workers.
        self.process = _context.Process(target=serve, args=(theirs, workload, name, folder))
        self.process.start()
        theirs.close()
        self.rounds: list[list[float]] = []
        self.compiles: list[int] = []

    def ask(self, calls: int) -> Any:
        self.connection.send(calls)
        return self.connection.recv()

    def run(self, calls: int) -> list[np.ndarray]:
        time.sleep(SETTLE_SECONDS)
        answers = self.ask(calls)
        self.rounds.append([call.seconds for call in answers])
        self.compiles += [call.compiles for call in answers]
        return [call.sample for call in answers]

    def finish(self) -> dict[str, Any]:
        facts = self.ask(0)
        self.process.join()
        medians = [statistics.median(each) for each in self.rounds[1:]]
        return facts | {"first_call": self.rounds[0][0], "rounds": medians}


def measure(workload: str, names: list[str], rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            sides = {name: Side(workload, name, tempfile.mkdtemp(dir=folder)) for name in names}
            return _take_turns(workload, sides, rounds)
        finally:
            for process in multiprocessing.active_children():
                process.kill()


def _take_turns(workload: str, sides: dict[str, Side], rounds: int) -> dict[str, Any]:
    for side in sides.values():
        side.connection.recv()

    def run_all(calls: int) -> None:
        results = {name: side.run(calls) for name, side in sides.items()}
        # Training magnifies rounding from step to step, so only its first steps can be compared.
        if EVERY_WORKLOAD[workload].kind != "training" or len(sides["eager"].rounds) == 1:
            for name, ours in results.items():
                pairs = zip(ours, results["eager"], strict=True)
                error = max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs)
                if not error <= TOLERANCE:
                    raise SystemExit(
                        f"{workload}: {name} is off by {error:.1e} of the largest value"
                    )

    run_all(WARM_UP_CALLS)
    calls = round(SECONDS_PER_ROUND / min(sides["eager"].rounds[0]))
    most = (CACHE_LENGTH - WARM_UP_CALLS - 1) // rounds if workload == "decoding" else MAX_CALLS
    for _ in range(rounds):
        run_all(min(max(calls, MIN_CALLS), most))
    for name, side in sides.items():
        if side.compiles[-1] != side.compiles[WARM_UP_CALLS - 1]:
            raise SystemExit(f"{workload}: {name} compiled after call {WARM_UP_CALLS}")
    return {name: side.finish() for name, side in sides.items()}


def in_new_process(function: Callable[[], Any]) -> Any:
    with ProcessPoolExecutor(1, _context) as process:
        return process.submit(function).result()


def parse_arguments() -> argparse.Namespace:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--sides", nargs="+", choices=SIDES, help="eager always runs")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups in this SVG file")
    parser.add_argument("--json", type=Path, help="save every measurement in this file")
    parser.add_argument("--held-out", action="store_true", help="models that were not tuned on")
    options = benchmark_options.parse(parser)
    options.workloads = list(HELD_OUT) if options.held_out else options.workloads
    missing = {side for side, name in PACKAGES.items() if not importlib.util.find_spec(name)}
    lacks_chart = options.chart and not importlib.util.find_spec("matplotlib")
    if missing.intersection(options.sides or ()) or lacks_chart:
        parser.error("that needs the packages that `make benchmark` installs")
    chosen = options.sides or SIDES.keys() - missing
    options.sides = [name for name in SIDES if name in ("eager", *chosen)]
    return options


def main() -> None:
    options, results = parse_arguments(), {}
    for name in options.workloads:
        print(f"Running {name}", file=sys.stderr)
        kind = EVERY_WORKLOAD[name].kind
        sides = [side for side in options.sides if ONLY_FOR.get(side, kind) == kind]
        results[name] = measure(name, sides, options.rounds)
        if options.json:
            options.json.write_text(json.dumps(results))
    report.print_tables(results, in_new_process(machine.peak_flops))
    print(in_new_process(machine.recording_cost))
    if options.chart:
        report.draw_chart(results, options.chart)


if __name__ == "__main__":
    main()
