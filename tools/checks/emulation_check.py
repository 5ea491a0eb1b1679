"""Runs every kernel template for NEON and for SSE4 under QEMU, and compares with the evaluator.

    python -m tools.checks.emulation_check

It downloads IREE's runtime for aarch64, and needs Debian's `qemu-user`, `libc6-arm64-cross` and
`libstdc++6-arm64-cross`, on an x86-64 machine.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

import pyxc
from pyxc.ir.evaluator import evaluate
from pyxc.ir.text import parse
from pyxc.runtime.binaries import bundled
from tools.checks.native_runs import arm_tool, run_natively

TOLERANCE = 1e-5


def every_template(x: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
    picked, written = x[rows], x.clone()
    written[1:3, 5:90] = x[:2, :85]
    images = x[:, :128].reshape(-1, 2, 8, 8)
    return (
        *(written, x.index_add(0, rows, picked), torch.cat([x] * 5, 1), F.pad(x, (1, 2))),
        *(*x.sort(1), *x.max(0), x.argmax(1), x.cumsum(0), x.cummax(1).values),
        *(F.gelu(picked @ x.T), (picked.double() @ x.double().T), x.softmax(1), x.var(0)),
        *(F.conv2d(images, picked[:, :18].reshape(-1, 2, 3, 3), padding=1), x.sin(), x.tanh()),
        *(x.half().float(), x.bfloat16().float(), (x * 99).int() // 7, x.T.contiguous()),
    )


def main() -> None:
    if not shutil.which("qemu-aarch64"):
        raise SystemExit(__doc__)
    torch.manual_seed(0)
    x, rows = torch.randn(77, 130), torch.randint(77, (19,))
    dynamic = ({0: torch.export.Dim.DYNAMIC}, None)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        tools = {
            "cpu-aarch64": arm_tool(scratch),
            "cpu-x86_64-baseline": ["qemu-x86_64", "-cpu", "Nehalem", bundled("iree-run-module")],
        }
        for sizes, shapes in {"fixed": None, "symbolic": dynamic}.items():
            folder, targets = scratch / sizes, ["cpu-aarch64", "cpu-x86_64"]
            pyxc.export(every_template, (x, rows), folder, dynamic_shapes=shapes, targets=targets)
            inputs = [x.numpy(), rows.numpy()]
            expected = evaluate(parse(next(folder.glob("*.pxir")).read_text()), inputs)
            for target, tool in tools.items():
                pairs = zip(run_natively(tool, folder, target, inputs), expected, strict=False)
                error = max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs)
                print(f"{target}, {sizes} sizes: off by {error:.1e} of the largest value")
                if not error <= TOLERANCE:
                    raise SystemExit("that is too much")
    if pyxc.metrics.counters()["compile_retries"]:
        raise SystemExit("a kernel did not compile")


if __name__ == "__main__":
    main()
