"""Times ordinary scripts whole, on the CPU and on the device with default settings.

    python -m tools.benchmarks.whole_scripts [SCRIPT...]

Each run is a new process, timed from its start to its exit. The scripts are in `scripts/`, and
four of them download a model first. The run stops if a side's results differ from the CPU's.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

import numpy as np

from tools import benchmark_options
from tools.benchmarks.report import print_table

MAX_WARM_RUNS = 3


class Script(NamedTuple):
    title: str
    command: str
    tolerance: float = 1e-3
    # The model that it downloads.
    model: str | None = None


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SCRIPTS = {
    "embeddings": Script("Sentence embeddings, then single queries", "embeddings", model=MINILM),
    "generation": Script(
        "`generate()` with SmolLM2-135M", "generation", 0, "HuggingFaceTB/SmolLM2-135M-Instruct"
    ),
    "fine_tuning": Script(
        "Fine-tuning, padded to each batch's longest", "fine_tuning", 1e-3, MINILM
    ),
    "beam_search": Script("Beam search with T5", "beam_search", 0, "google-t5/t5-small"),
    # These two count hits or draws, with random numbers that differ on the device.
    "cnn": Script("A tutorial's CNN, with evaluation", "cnn", 0.02),
    "sampling": Script("`Categorical.sample()` in a loop", "sampling", 0.02),
    "gnn": Script("A GNN on graphs of varying size", "gnn"),
    "q_learning": Script("Q-learning with a small MLP", "q_learning"),
    "q_learning_jit": Script("The same with `pyxc.jit`", "q_learning --jit"),
}


class Run(NamedTuple):
    seconds: float
    results: dict[str, list[float]]
    counters: dict[str, int]
    # Whether it started any compile, finished or not.
    has_compiled: bool = False

    @property
    def compiled_share(self) -> float:
        return self.counters["executions"] / (
            self.counters["executions"] + self.counters["replays"]
        )


def run(script: Script, side: str, cache: str) -> Run:
    module, *options = script.command.split()
    command = [
        sys.executable,
        "-m",
        f"tools.benchmarks.scripts.{module}",
        side,
        *options * (side != "cpu"),
    ]
    variables = {name: each for name, each in os.environ.items() if not name.startswith("PYXC_")}
    variables |= {"PYXC_CACHE_DIR": cache, "PYXC_EXPLAIN": "1"}
    start = time.perf_counter()
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(f"{module} failed on {side}:\n{done.stderr}")
    printed: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    print(f"{script.command} on {side}: {seconds:.1f} s {printed['counters']}", file=sys.stderr)
    return Run(seconds, printed["results"], printed["counters"], "pyxc compiles" in done.stderr)


def row(script: Script) -> list[str]:
    """The CPU runs before and after, since a shared machine's speed drifts."""
    with tempfile.TemporaryDirectory() as cache:
        before, ours = run(script, "cpu", cache), [run(script, "pyxc", cache)]
        while len(ours) == 1 or (ours[-1].has_compiled and len(ours) <= MAX_WARM_RUNS):
            ours.append(run(script, "pyxc", cache))
        after = run(script, "cpu", cache)
    for each in ours:
        for name, wanted in before.results.items():
            got = each.results[name]
            if len(got) != len(wanted) or not np.allclose(got, wanted, 0, script.tolerance):
                raise SystemExit(f"{script.command}: its {name} differ from the CPU's")
    cpu, cold, warm = statistics.mean([before.seconds, after.seconds]), ours[0], ours[-1]
    speeds = (f"{cpu / each.seconds:.2f}" for each in (cold, warm))
    share = f"{warm.compiled_share:.0%}"
    return [script.title, f"{before.seconds:.0f}, {after.seconds:.0f}", *speeds, share]


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    chosen = benchmark_options.parse_names(parser, "script", SCRIPTS).scripts
    for model in {SCRIPTS[name].model for name in chosen} - {None}:
        from transformers import AutoModel, AutoTokenizer

        AutoTokenizer.from_pretrained(model)
        AutoModel.from_pretrained(model)
    heading = ["Script", "CPU, s", "Empty cache", "Warm cache", "Steps compiled, warm"]
    print_table(heading, [row(SCRIPTS[name]) for name in chosen])


if __name__ == "__main__":
    main()
