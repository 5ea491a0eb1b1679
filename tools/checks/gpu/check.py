"""Checks and times pyxc on a GPU, in two steps, so that the GPU's machine needs no compiler.

    python -m tools.checks.gpu.check build BUNDLE [--targets cuda vulkan] [CASE...]
    python -m tools.checks.gpu.check run BUNDLE --target cuda [CASE...]

`build` works on any machine, and needs the `examples` extra. `run` needs only this checkout, numpy
and IREE's runtime. Where PyTorch has CUDA, it times that too.
"""

import argparse
import importlib.util
import json
import shutil
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import pyxc
from pyxc.runtime.executable import index_of
from pyxc.runtime.gpus import cards
from pyxc.runtime.targets import EXPORTED

# Of a result's largest value.
TOLERANCE = 2e-4
SAMPLED = 4096


def seeded(name: str, shape: list[int], spread: float) -> np.ndarray:
    """A weight that need not be stored. numpy never changes this generator's numbers."""
    draws = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
    return ((draws - 0.5) * (spread * 12**0.5)).astype(np.float32)


def sample_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1)[:: max(1, array.size // SAMPLED) | 1]


def load(case: Path, target: str, scratch: Path) -> Any:
    """The bundle leaves out the archive. Its checksum shows that it is made again exactly."""
    folder = Path(shutil.copytree(case / "module", scratch / case.name))
    stored, recipes = np.load(case / "stored.npz"), json.loads((case / "case.json").read_text())
    arrays = {
        name: stored[name] if recipe is None else seeded(name, *recipe)
        for name, recipe in recipes["weights"].items()
    }
    archive = folder / json.loads((folder / "manifest.json").read_text())["weights"]
    index = index_of({name: each.reshape(-1).view(np.uint8) for name, each in arrays.items()})
    index.create_archive_file(str(archive))
    return pyxc.load(folder, target)


def error_of(got: np.ndarray, wanted: np.ndarray) -> float:
    if got.dtype.kind in "biu":
        return 0 if np.array_equal(got, wanted) else np.inf
    is_finite = np.isfinite(wanted)
    if not np.array_equal(got[~is_finite], wanted[~is_finite], equal_nan=True):
        return np.inf
    gap = np.abs(got[is_finite] - wanted[is_finite]).max(initial=0)
    return float(gap / (np.abs(wanted[is_finite]).max(initial=0) or 1))


def milliseconds(call: Callable[[], object], seconds: float) -> float:
    times = list[float]()
    while not times or (sum(times) < seconds and len(times) < 200):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def pytorch_milliseconds(name: str, seconds: float) -> str:
    """The benchmark's own step, where this machine can run it."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return ""
    import torch

    from tools.benchmarks.workloads import WORKLOADS

    if name not in WORKLOADS or not torch.cuda.is_available():
        return ""
    torch.backends.cudnn.allow_tf32 = False
    step = WORKLOADS[name].step_on(torch.device("cuda"))
    step()
    return f"{milliseconds(step, seconds):.2f}"


def check(case: Path, target: str, seconds: float) -> tuple[bool, list[str]]:
    data = np.load(case / "data.npz")
    with tempfile.TemporaryDirectory() as scratch:
        module = load(case, target, Path(scratch))
        inputs = [data[name] for name in data if name.startswith("input")]
        # Calls follow one another, so that a training step checks its update too.
        calls = json.loads((case / "case.json").read_text())["calls"]
        results = [each for _ in range(calls) for each in module(*inputs)]
        errors = [error_of(sample_of(x), data[f"result{n}"]) for n, x in enumerate(results)]
        wrong = [n for n, error in enumerate(errors) if not error <= TOLERANCE]
        cells = [f"WRONG: results {wrong}" if wrong else "ok", f"{max(errors):.1e}"]
        if seconds:
            cells.append(f"{milliseconds(lambda: module(*inputs), seconds):.2f}")
            cells.append(pytorch_milliseconds(case.name, seconds))
    return not wrong, cells


def run(bundle: Path, target: str, names: list[str], seconds: float) -> bool:
    cases = [bundle / name for name in names] or sorted(
        p.parent for p in bundle.glob("*/case.json")
    )
    if not cases:
        raise SystemExit(f"{bundle} holds no cases")
    print(f"{target} on {cards.chosen(EXPORTED[target].api).card.name}\n")
    print("| Case | Verdict | Error | pyxc, ms | PyTorch on CUDA, ms |\n|---|---|---|---|---|")
    verdicts = []
    for case in cases:
        try:
            is_right, cells = check(case, target, seconds)
        except (pyxc.PyxcError, OSError, RuntimeError) as error:
            is_right, cells = False, [f"FAILED: {' '.join(str(error).split())[:300]}"]
        verdicts.append(is_right)
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)
    return all(verdicts)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["build", "run"])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, all")
    gpus = [name for name, target in EXPORTED.items() if target.api]
    parser.add_argument("--targets", nargs="+", choices=gpus, default=gpus, help="to build for")
    parser.add_argument("--target", choices=gpus, default="cuda", help="to run on")
    parser.add_argument("--seconds", type=float, default=1, help="to time each case for; 0 to skip")
    options = parser.parse_intermixed_args(arguments)
    try:
        if options.step == "run":
            return not run(options.bundle, options.target, options.cases, options.seconds)
        from tools.checks.gpu import bundle

        bundle.build(options.bundle, options.targets, options.cases)
    except pyxc.PyxcError as error:
        raise SystemExit(error) from None
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
