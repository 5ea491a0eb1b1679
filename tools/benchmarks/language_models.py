"""Times an exported language model at each width against llama.cpp, and gives what it costs.

    python -m tools.benchmarks.language_models [--rounds N] [--folder DIR] [WIDTH...]

The sides take turns in one process. It needs the extra `llama`, `make` and a C compiler.
Exports that `--folder` already has are used again.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pyxc.integrations.transformers
from pyxc.runtime import threads
from pyxc.runtime.modules import manifest as manifests
from tools import benchmark_options
from tools.benchmarks import llama_cpp_side
from tools.benchmarks.bundles import Loaded
from tools.benchmarks.quantization import WIDTHS, model_at
from tools.benchmarks.report import print_table
from tools.bundles import CModel

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, PROMPT, NEW_TOKENS = 2048, 256, 64
_PEER_TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
_FIRST_TOKEN = """
import sys, numpy, pyxc
module = pyxc.load(sys.argv[1])
module(numpy.arange(100, 132)[None])
print(flush=True)
for token in range(2016):
    module(numpy.array([[token]]))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def prepare(width: str, folder: Path) -> None:
    if not (module := folder / width).exists():
        model, start = model_at(MODEL, width), time.perf_counter()
        pyxc.integrations.transformers.export(model, module, context=CONTEXT)
        (module / "seconds.json").write_text(json.dumps(time.perf_counter() - start))
    if not (path := folder / f"{_peer_type(width)}.gguf").exists():
        llama_cpp_side.write_gguf(model_at(MODEL, "float32"), _peer_type(width), path)


def _peer_type(width: str) -> str:
    return _PEER_TYPES[width.removesuffix("-weights")]


def _speeds(side: Loaded | CModel | llama_cpp_side.LlamaCpp, tokens: np.ndarray) -> list[float]:
    """Tokens a second, in the prompt and after it."""
    side.reset()
    # The other sides' threads must have stopped spinning.
    time.sleep(0.1)
    times = [time.perf_counter()]
    for parts in [tokens[:, :PROMPT]], tokens[0, PROMPT:, None, None]:
        for ids in parts:
            side.call("forward", ids)
        times.append(time.perf_counter())
    return list(np.divide([PROMPT, NEW_TOKENS], np.diff(times)))


def speed_row(width: str, folder: Path, rounds: int) -> list[str]:
    peer = llama_cpp_side.LlamaCpp(folder / f"{_peer_type(width)}.gguf", CONTEXT, threads.cores())
    bundle = CModel.of(folder / width, folder / f"{width}-bundle", "-O2")
    sides = peer, Loaded(folder / width), bundle
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, PROMPT + NEW_TOKENS))
    speeds = np.array([[_speeds(x, tokens) for x in sides] for _ in range(rounds + 1)])[1:]
    for each in (peer, bundle):
        each.close()
    cells = [f"{width} ({_peer_type(width)})"]
    for theirs, *ours in speeds.T:
        cells += [f"{np.median(theirs):.0f}", *(f"{np.median(x / theirs):.2f}" for x in ours)]
    return cells


def cost_row(width: str, folder: Path) -> list[str]:
    module, firsts = folder / width, []
    manifest = manifests.read(module)
    for last in (False, False, True):
        command, start = [sys.executable, "-c", _FIRST_TOKEN, module], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            firsts.append(time.perf_counter() - start)
            peak = int(process.stdout.read()) * 1024 if last else process.kill()
    cache = sum(
        np.prod(x["shape"]) * np.dtype(x["dtype"]).itemsize for x in manifest["state"].values()
    )
    sizes = sum(each["bytes"] for each in manifest["files"].values()), cache, peak
    seconds = json.loads((module / "seconds.json").read_text())
    return [width, *(f"{x / 1e6:.0f}" for x in sizes), f"{seconds:.0f}", f"{np.median(firsts):.2f}"]


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path)
    options = benchmark_options.parse_names(parser, "width", WIDTHS)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        for width in options.widths:
            prepare(width, folder)
        speeds = [speed_row(width, folder, options.rounds) for width in options.widths]
        costs = [cost_row(width, folder) for width in options.widths]
    sides = [f"{x}: {y}" for x in ("Prompt", "Decoding") for y in ("llama.cpp", "Python", "C")]
    print_table(["Weights", *sides], speeds)
    print_table(
        ["Weights", "Disk, MB", "Cache, MB", "Peak, MB", "Export, s", "First token, s"], costs
    )


if __name__ == "__main__":
    main()
