"""Counts what each of the benchmark's models asks of a CUDA card. It needs no GPU.

    python -m tools.benchmarks.gpu_counts [WORKLOAD...]

Each model takes a step on the CPU, in `float32` and under `bfloat16` autocast, and that step's
graphs are compiled for `sm_80`. With NVIDIA's `ptxas` on the path, it gives registers and spills.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import pyxc
from pyxc.capture.execution import graph_cache
from pyxc.compiler import emission
from pyxc.ir.graph import Graph
from pyxc.lower import pipeline
from pyxc.runtime.iree_compile import compile_module
from pyxc.runtime.targets import TARGETS
from tools.benchmarks.workloads import WORKLOADS, Workload

ARCHITECTURES = ("sm_80", "sm_90")
_PTX = re.compile(rb"\.version \d[^\0]*")
_PRODUCT = re.compile(r"\.entry ((?:matmul|attention)_\w+)(.*?)\n\}", re.DOTALL)


class Counts(NamedTuple):
    """`launches` includes fills and copies. `products` are the distinct kernels that multiply."""

    launches: int
    workspace: int
    products: list[str]
    on_tensor_cores: list[str]
    ptx: list[str]


def counts_of(graph: Graph) -> Counts:
    cuda = TARGETS["cuda"]
    source = pipeline.module_to_run(graph, pipeline.backends_for("cuda")[0])
    main = source[source.index("util.func public @main") :].partition("util.return")[0]
    launches = len(re.findall(r"stream\.cmd\.(?:dispatch|fill|copy)", main))
    (workspace,) = re.findall(r'pyxc.workspace = "(\d+)"', main)
    ptx = [
        each.decode() for each in _PTX.findall(compile_module(source, cuda, cuda.default_variant()))
    ]
    products = dict(_PRODUCT.findall("".join(ptx)))
    with_mma = [name for name, body in products.items() if "mma.sync" in body]
    return Counts(launches, int(workspace), list(products), with_mma, ptx)


def assembled(ptx: str, architecture: str) -> Iterator[tuple[str, int, int]]:
    """Each kernel's name, registers and spilled bytes."""
    command = ["ptxas", "-v", f"-arch={architecture}", "-o", "/dev/null", "-"]
    log = subprocess.run(command, input=ptx, capture_output=True, text=True, check=True).stderr
    found = re.findall(
        r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg", log, re.S
    )
    return ((name, int(registers), int(spilled)) for name, spilled, registers in found)


def graphs_of(workload: Workload, dtype: torch.dtype) -> list[Graph]:
    """Those of the second step, in which an optimizer has its state."""

    def with_autocast(model: torch.nn.Module) -> object:
        mixed = torch.autocast("pyxc", dtype, enabled=dtype is not torch.float32)(model)
        return lambda x: mixed(x).float()

    step, graphs = workload.step_on(pyxc.device(), with_autocast), list[Graph]()

    def keep(optimized: Graph, backend: pipeline.Backend) -> str:
        graphs.append(optimized)
        return emit(optimized, backend)

    step()
    graph_cache.forget_all()
    emit = emission.module_to_run
    with tempfile.TemporaryDirectory() as empty, mock.patch.object(emission, "module_to_run", keep):
        pyxc.config.cache_dir, cache = Path(empty), pyxc.config.cache_dir
        step()
        torch.pyxc.synchronize()
        pyxc.config.cache_dir = cache
    return graphs


def row(name: str, dtype: torch.dtype) -> tuple[list[object], list[str]]:
    """The table's cells, and the kernels that spill."""
    counts = list(map(counts_of, graphs_of(WORKLOADS[name], dtype)))
    products = {each for count in counts for each in count.products}
    with_mma = {each for count in counts for each in count.on_tensor_cores}
    texts = [each for count in counts for each in count.ptx] if shutil.which("ptxas") else []
    kernels = [x for ptx in texts for each in ARCHITECTURES for x in assembled(ptx, each)]
    spilling = sorted({kernel for kernel, _, spilled in kernels if spilled})
    cells = [
        *(name, str(dtype).removeprefix("torch."), sum(each.launches for each in counts)),
        f"{max(each.workspace for each in counts) / 2**20:.1f}",
        f"{len(with_mma)} of {len(products)}",
        *((max(registers for _, registers, _ in kernels), len(spilling)) if kernels else "--"),
    ]
    return cells, spilling


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS))
    names, faults = parser.parse_args().workloads, []
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}; they are {', '.join(WORKLOADS)}")
    pyxc.config.execution = "compiled"
    print("| Model | Dtype | Launches | Workspace, MB | On tensor cores | Registers | Spilling |")
    print("|---" * 7 + "|")
    for name in names:
        # A static cache has one dtype, and autocast would write another.
        for dtype in (torch.float32, torch.bfloat16)[: 1 + (WORKLOADS[name].kind != "decoding")]:
            cells, found = row(name, dtype)
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            faults += [f"{name}: {each} spills" for each in found]
    print(*faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
