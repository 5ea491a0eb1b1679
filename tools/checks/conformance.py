"""Runs PyTorch's operator database, OpInfo, on the device, and compares each entry with the CPU.

    python -m tools.checks.conformance [--sweep NAME...] [-k PATTERN...] [--fresh] [--write-docs]

It follows PYXC_EXECUTION and PYXC_TARGET. Verdicts are saved as they come, so a run that is
stopped goes on where it left off. Entries run in worker processes, so a crash costs one entry.
"""

import argparse
import fnmatch
import functools
import json
import math
import multiprocessing
import os
import queue
import tempfile
import threading
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

import pyxc
from pyxc.capture.fx.dynamo import on_host
from pyxc.compiler.program import Program, Runner, compile_with_fallback
from pyxc.ir.graph import Graph
from pyxc.lower import pipeline
from pyxc.runtime.buffers import Buffer
from pyxc.runtime.targets import TARGETS
from tools.checks import opinfo, opinfo_export, opinfo_report
from tools.checks.opinfo import Verdict
from tools.checks.opinfo_report import Result, Results

ROOT = Path(__file__).parents[2]
ENTRY_SECONDS = 900
SWEEPS = [*opinfo.SWEEPS, opinfo_export.SWEEP]
STATES = ["native", "fallback", *opinfo_export.UNCOUNTED, *opinfo_export.COUNTED]


def also_compile_for(name: str) -> None:
    """From now on, a graph that is optimized must also compile for the target."""
    optimize, variant = pipeline.optimize, TARGETS[name].default_variant()

    def optimize_and_compile(recorded: Graph) -> Graph:
        graph = optimize(recorded)
        compile_with_fallback(functools.partial(pipeline.module_to_run, graph), name, variant)
        return graph

    pipeline.optimize = optimize_and_compile


class _OnTheGpu(Program):
    """Takes the graphs of `torch.compile` on CPU tensors, which would be compiled for the CPU."""

    def __init__(self, source: Graph, target: str | None) -> None:
        super().__init__(source, target and pyxc.config.target)

    def bind(self, parameters: Sequence[Buffer] = ()) -> Runner:
        run = super().bind(parameters)

        def with_copies(
            inputs: Sequence[Buffer], outputs: Sequence[Buffer] = (), donated: Collection[int] = ()
        ) -> tuple[list[Buffer], Exception | None]:
            results, error = run([Buffer.copy_of(each.array) for each in inputs])
            for output, result in zip(outputs, results, strict=True):
                output.array[...] = result.array
            return list(outputs), error

        return with_copies


def checked(name: str, sweep: str, most_samples: int | None) -> Verdict:
    """On the stand-in for CUDA, a race fails an entry even if its values are right."""
    if sweep == opinfo_export.SWEEP:
        return opinfo_export.check(name, most_samples)
    with tempfile.NamedTemporaryFile("r") as reports:
        os.environ["CUDA_STANDIN_REPORTS"] = reports.name
        verdict = opinfo.check(name, sweep, most_samples)
        first = reports.readline().strip()
    return Verdict("failing", first) if first else verdict


def serve(connection: Connection, most_samples: int | None) -> None:
    import torch

    torch.set_num_threads(1)
    if pyxc.config.target != "cpu":
        on_host.Program = _OnTheGpu  # type: ignore[attr-defined]
    while task := connection.recv():
        connection.send(checked(*task, most_samples))


class Worker:
    """A process that checks entries, and is replaced after a failure, which may lose its GPU."""

    def __init__(self, most_samples: int | None) -> None:
        self._most_samples = most_samples
        self._start()

    def _start(self) -> None:
        # Nothing has run in this process, so forking is safe, and saves importing OpInfo again.
        context = multiprocessing.get_context("fork")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=serve, args=(theirs, self._most_samples), daemon=True
        )
        self._process.start()
        theirs.close()

    def check(self, name: str, sweep: str) -> Verdict:
        try:
            self._connection.send((name, sweep))
            if self._connection.poll(ENTRY_SECONDS):
                verdict = self._connection.recv()
            else:
                verdict = Verdict("failing", f"took more than {ENTRY_SECONDS} s")
        except (EOFError, OSError):
            self._process.join()
            verdict = Verdict("failing", f"crashed with status {self._process.exitcode}")
        if verdict.state == "failing":
            self._process.kill()
            self._start()
        return verdict


def log_of(execution: str) -> Path:
    return ROOT / "build" / "conformance" / f"{execution}.jsonl"


def mode() -> str:
    """It names the log."""
    config = pyxc.config
    if config.execution != "compiled":
        return config.execution
    if config.target != "cpu":
        return config.target
    return "compiled" if config.codegen == "kernels" else config.codegen


def load(execution: str) -> Results:
    """Each entry's latest verdict."""
    path = log_of(execution)
    lines = path.read_text().splitlines() if path.exists() else []
    # A killed run may leave half a line.
    rows = (json.loads(line) for line in lines if line.endswith("]"))
    return {
        (name, sweep): Result(state, note, samples or math.inf, execution)
        for name, sweep, state, note, samples in rows
    }


def write_docs() -> None:
    """Each sweep that has been run to its end, through IREE if it has been."""
    results: Results = {}
    for saved in map(load, ("reference", "compiled")):
        for sweep in SWEEPS:
            tasks = [(name, sweep) for name in opinfo.entries_for(sweep)]
            if all(task in saved for task in tasks):
                results |= {task: saved[task] for task in tasks}
    (ROOT / "docs" / "operators.md").write_text(opinfo_report.page(results))


def run(tasks: list[tuple[str, str]], path: Path, jobs: int, most_samples: int | None) -> None:
    workers: queue.Queue[Worker] = queue.Queue()
    for _ in range(jobs):
        workers.put(Worker(most_samples))
    path.parent.mkdir(parents=True, exist_ok=True)
    writing = threading.Lock()
    with path.open("a") as log, Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Checking", total=len(tasks))

        def check(task: tuple[str, str]) -> None:
            worker = workers.get()
            verdict = worker.check(*task)
            workers.put(worker)
            with writing:
                print(
                    f"\n{json.dumps([*task, *verdict, most_samples])}", end="", file=log, flush=True
                )
                progress.update(bar, advance=1, description=f"{task[1]:<10} {task[0][:32]:<32}")

        pool = ThreadPoolExecutor(jobs)
        try:
            list(pool.map(check, tasks))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sweep", nargs="+", choices=SWEEPS, default=opinfo.SWEEPS)
    parser.add_argument(
        "-k", nargs="+", default=["*"], metavar="PATTERN", help="such as 'linalg.*'"
    )
    parser.add_argument(
        "--samples", type=int, help="check at most this many of each entry's samples"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--fresh", action="store_true", help="check entries with a verdict again")
    parser.add_argument("--show", nargs="*", choices=STATES, default=["failing"])
    parser.add_argument("--write-docs", action="store_true", help="write docs/operators.md")
    parser.add_argument(
        "--compile-for", choices=TARGETS, help="run in reference mode, and only compile for this"
    )
    options = parser.parse_args()

    pyxc.config.fallback = "allow"
    execution = mode()
    if options.compile_for:
        pyxc.config.execution, execution = "reference", f"{options.compile_for}-compiles"
        also_compile_for(options.compile_for)
    tasks = [
        (name, sweep)
        for sweep in options.sweep
        for name in opinfo.entries_for(sweep)
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.k)
    ]
    if not tasks:
        parser.error(f"no entry matches {' '.join(options.k)}")
    known = {} if options.fresh else load(execution)
    done = {task for task, each in known.items() if each.samples >= (options.samples or math.inf)}
    left = [task for task in tasks if task not in done]
    run(left, log_of(execution), options.jobs, options.samples)

    saved = load(execution)
    verdicts = {task: saved[task] for task in tasks}
    for (name, sweep), (state, note, *_) in verdicts.items():
        if state in options.show:
            print(f"{sweep} {name}: {state} {note}")
    for sweep in options.sweep:
        states = Counter(each.state for (_, of), each in verdicts.items() if of == sweep)
        shown = STATES[2:] if sweep == opinfo_export.SWEEP else ["native", "fallback", "failing"]
        print(f"{sweep}: " + ", ".join(f"{states[state]} {state}" for state in shown))
    if options.write_docs:
        write_docs()
    return any(each.state == "failing" for each in verdicts.values())


if __name__ == "__main__":
    raise SystemExit(main())
