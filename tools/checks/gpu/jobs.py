"""The jobs of `report`. Each runs as: python -m tools.checks.gpu.jobs NAME ARG...

A job tells of its progress in lines of JSON. The target comes from PYXC_TARGET.
"""

import json
import platform
import random
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch

import pyxc
from pyxc import versions
from pyxc.errors import DeviceError
from pyxc.runtime.gpus import cards
from pyxc.runtime.targets import TARGETS
from tools.benchmarks.workloads import WORKLOADS
from tools.checks.gpu import bundle, check
from tools.checks.gpu.pool import MARK

WARM_UP_CALLS = 3
TIMED_SECONDS = 0.5


def tell(event: str, **facts: Any) -> None:
    print(f"\n{MARK}{json.dumps({'event': event, **facts})}", flush=True)


def survey() -> None:
    """What this machine has. It registers no device, so that PyTorch may use CUDA."""
    packages = {name: versions.installed(name) for name in [*versions.ACCEPTED, "transformers"]}
    facts: dict[str, Any] = {
        "software": {"Python": platform.python_version(), **packages},
        "torch_card": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "workloads": list(WORKLOADS),
        "cases": [name for name in bundle.CASES if name not in WORKLOADS],
    }
    try:
        facts["card"] = cards.chosen(TARGETS[pyxc.config.target].api).card.name
    except DeviceError as error:
        facts["lack"] = str(error)
    tell("survey", **facts)


def on_device(name: str) -> None:
    """One of the bundle's spreads of ops, recorded on the device."""
    torch.manual_seed(0)
    model, inputs, _ = bundle.CASES[name]()
    results = model(*(each.to(pyxc.device()) for each in inputs))
    pairs = zip(results, model(*inputs), strict=True)
    errors = [check.error_of(got.cpu().numpy(), wanted.numpy()) for got, wanted in pairs]
    wrong = [n for n, error in enumerate(errors) if not error <= check.TOLERANCE]
    note = f"results {wrong}" if wrong else f"off by {max(errors):.1e}"
    tell("verdict", state="WRONG" if wrong else "ok", note=note)


def exported(name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bundle.build_case(Path(folder, name), [pyxc.config.target])
        is_right, (verdict, error) = check.check(Path(folder, name), pyxc.config.target, 0)
    note = f"off by {error}" if is_right else verdict.removeprefix("WRONG: ")
    tell("verdict", state="ok" if is_right else "WRONG", note=note)


def operators(share: str, shares: str, done: str = "0") -> None:
    """A share of OpInfo's entries, shuffled so that any first part is a fair sample."""
    from tools.checks import opinfo

    names = list(opinfo.entries_for("float32"))
    random.Random(0).shuffle(names)
    pyxc.config.fallback = "allow"
    for name in names[int(share) :: int(shares)][int(done) :]:
        tell("entry", name=name, total=len(names))
        state, note = opinfo.check(name, "float32", 2)
        tell("entry_verdict", state=state, note=note)
        if state == "failing":
            # If the GPU is lost, this ends the process, and another takes the other entries.
            (torch.ones(1).to(pyxc.device()) + 1).cpu()


def benchmark(name: str, side: str, place: str) -> None:
    """It compiles beside other jobs, and then waits to have the machine to itself."""
    workload = WORKLOADS[name]
    torch.backends.cudnn.allow_tf32 = False
    if side == "inductor":
        from torch._inductor import config

        config.freezing = workload.kind != "training"
        step = workload.step_on(torch.device(place), torch.compile, torch.compile)
    else:
        step = workload.step_on(torch.device(place) if side == "eager" else pyxc.device())
    start = time.perf_counter()
    samples = [check.sample_of(step().numpy()).tolist() for _ in range(WARM_UP_CALLS)]
    tell("ready", samples=samples, warm_up=time.perf_counter() - start)
    input()
    before = pyxc.metrics.counters()["compiles"]
    milliseconds = check.milliseconds(step, TIMED_SECONDS)
    if pyxc.metrics.counters()["compiles"] != before:
        raise SystemExit(f"it compiled after call {WARM_UP_CALLS}")
    tell("timed", milliseconds=milliseconds)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jobs = {each.__name__: each for each in (survey, on_device, exported, operators, benchmark)}
    jobs[sys.argv[1]](*sys.argv[2:])
