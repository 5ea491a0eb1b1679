"""Exports pretrained MiniLM once, and runs it in the places that the tests cannot reach.

    python -m tools.checks.export_check

It downloads the model and some wheels. The emulated runs need Debian's `qemu-user`,
`libc6-arm64-cross` and `libstdc++6-arm64-cross`, on an x86-64 machine.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from examples.search import export
from pyxc.compiler import aot
from pyxc.runtime.binaries import bundled
from tools.checks.native_runs import RUNTIME, arm_tool, pip, run_natively

ROOT = Path(__file__).parents[2]
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SHAPES = [(1, 1), (1, 7), (3, 40), (16, 128), (2, 512)]
TOLERANCE = 1e-5
CALL = """
import sys, numpy, pyxc
module = pyxc.load(sys.argv[1])
numpy.save(sys.argv[2], module(*numpy.load(sys.argv[2])))
print(repr(module).split(" on ")[-1].partition(":")[0])
"""


def slim_python(scratch: Path) -> Path:
    """The install that docs/export.md gives."""
    subprocess.run([sys.executable, "-m", "venv", scratch / "slim"], check=True)
    python = scratch / "slim/bin/python"
    pip(python, "install", RUNTIME)
    pip(python, "install", "--no-deps", ROOT)
    for absent in ("torch", "iree.compiler"):
        if not subprocess.run(
            [python, "-I", "-c", f"import {absent}"], capture_output=True
        ).returncode:
            raise SystemExit(f"the slim install has {absent}")
    return python


def main() -> None:
    if not shutil.which("qemu-aarch64"):
        raise SystemExit(__doc__)
    model, random = export.Encoder(MODEL).eval(), np.random.default_rng(0)

    def inputs(shape: tuple[int, int]) -> np.ndarray:
        lengths = random.integers(1, shape[1] + 1, (shape[0], 1))
        return np.stack([random.integers(30000, size=shape), np.arange(shape[1]) < lengths])

    def report(place: str, given: np.ndarray, got: np.ndarray) -> None:
        with torch.no_grad():
            error = np.abs(got - model(*torch.from_numpy(given)).numpy()).max()
        print(
            f"{place}, {'x'.join(map(str, given.shape[1:]))} tokens: off by {error:.1e}", flush=True
        )
        if not error <= TOLERANCE:
            raise SystemExit("that is too much")

    def in_python(place: str, python: Sequence[object], given: np.ndarray) -> None:
        np.save(scratch / "data.npy", given)
        command = [*map(str, python), "-I", "-c", CALL, folder, scratch / "data.npy"]
        build = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        report(f"{place}, {build.strip()}", given, np.load(scratch / "data.npy"))

    with tempfile.TemporaryDirectory() as temporary:
        scratch, folder = Path(temporary), Path(temporary, "encoder.pyxc")
        export.main(str(folder), MODEL)
        python = slim_python(scratch)
        for shape in SHAPES:
            in_python("Slim install", [python], inputs(shape))
        small = inputs((2, 9))
        in_python("Emulated Nehalem", ["qemu-x86_64", "-cpu", "Nehalem", python], small)
        aot.rebuild(folder, ["cpu-aarch64"])
        tools = {"cpu-x86_64": [bundled("iree-run-module")], "cpu-aarch64": arm_tool(scratch)}
        for target, tool in tools.items():
            report(
                f"iree-run-module, {target}", small, run_natively(tool, folder, target, small)[0]
            )


if __name__ == "__main__":
    main()
