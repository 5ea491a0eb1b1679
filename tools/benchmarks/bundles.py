"""Times pretrained models' C bundles against `pyxc.load` of the same module, and gives their size.

    python -m tools.benchmarks.bundles [--rounds N] [MODEL...]

The sides take turns in one process. It downloads the models, and needs `make` and a C compiler.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers as hf
from torch.export import Dim

import pyxc
from examples.search import export as export_encoder
from pyxc.integrations import transformers as language_models
from tools import benchmark_options
from tools.benchmarks.report import print_table
from tools.bundles import CModel

# Each is an entry point and its arguments. They run in order, from the first state.
Calls = list[tuple[Any, ...]]
_SECONDS_IN_TURN = 0.4


class Model(NamedTuple):
    export: Callable[[str], None]
    workloads: dict[str, Calls]


def _export_resnet(folder: str) -> None:
    model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    sizes = dict.fromkeys([0, 2, 3], Dim.DYNAMIC)
    example = (torch.randn(2, 3, 224, 256),)
    pyxc.export(lambda x: model(x).logits, example, folder, dynamic_shapes=(sizes,))


def _export_distilgpt2(folder: str) -> None:
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    language_models.export(model, folder, context=128)


def _tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 20000, shape)


def _sentences(*shape: int) -> Calls:
    return [("forward", _tokens(*shape), np.ones(shape, np.int64))]


def _image(*sizes: int) -> Calls:
    return [("forward", np.random.default_rng(0).random((1, 3, *sizes), np.float32))]


MODELS = {
    "minilm": Model(
        export_encoder.main,
        {f"MiniLM, {m}x{n} tokens": _sentences(m, n) for m, n in [(1, 12), (1, 128), (16, 64)]},
    ),
    "resnet": Model(
        _export_resnet, {f"ResNet-50, {m}x{n}": _image(m, n) for m, n in [(224, 224), (301, 417)]}
    ),
    "distilgpt2": Model(
        _export_distilgpt2,
        {
            "distilgpt2, a prompt of 64": [("forward", _tokens(1, 64))],
            "distilgpt2, decoding 16": [("forward", each) for each in _tokens(16, 1, 1)],
        },
    ),
}


class Loaded:
    def __init__(self, module: Path) -> None:
        self._module = pyxc.load(module)
        self.reset = self._module.reset

    def call(self, name: str, *arrays: np.ndarray) -> list[np.ndarray]:
        return [getattr(self._module, name)(*arrays)]


def _run(side: CModel | Loaded, calls: Calls) -> tuple[float, np.ndarray]:
    side.reset()
    start = time.perf_counter()
    results = [side.call(*each)[0] for each in calls]
    return time.perf_counter() - start, np.stack(results)


def _turn(side: CModel | Loaded, calls: Calls) -> float:
    # The other side's threads must have stopped spinning.
    time.sleep(0.02)
    times = list[float]()
    while len(times) < 3 or sum(times) < _SECONDS_IN_TURN:
        times.append(_run(side, calls)[0])
    return statistics.median(times)


def rows_of(model: Model, folder: Path, rounds: int) -> Iterator[list[str]]:
    model.export(str(module := folder / "module"))
    best = CModel.of(module, folder, "-O2")
    sides = Loaded(module), CModel(folder, "avx2"), best
    size = f"{(folder / 'libmodel.so').stat().st_size / 1e3:.0f}"
    for title, calls in model.workloads.items():
        expected, *results = (_run(side, calls)[1] for side in sides)
        error = np.abs(np.subtract(results, expected)).max() / np.abs(expected).max()
        if not error < 1e-5:
            raise SystemExit(f"{title}: the bundle is off by {error:.1e}")
        loaded, *bundled = np.transpose([[_turn(x, calls) for x in sides] for _ in range(rounds)])
        ratios = (f"{np.median(loaded / each):.2f}" for each in bundled)
        yield [title, f"{np.median(loaded) * 1e3:.1f}", *ratios, f"{error:.0e}", size]
    for each in sides[1:]:
        each.close()


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    options, rows = benchmark_options.parse_names(parser, "model", MODELS), []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            rows += rows_of(MODELS[name], Path(folder), options.rounds)
    heading = ["`pyxc.load`, ms", "C, AVX2", "C, best kernels", "Difference", "Library, KB"]
    print_table(["Speed", *heading], rows)


if __name__ == "__main__":
    main()
