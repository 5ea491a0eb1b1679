"""Times pretrained models in int8: pyxc's export and its C bundle against ONNX Runtime.

    python -m tools.benchmarks.int8 [--rounds N] [MODEL...]

torchao quantizes for pyxc, and ONNX Runtime for itself. The sides take turns in one process. A
side's error is the norm of its difference from the float32 model's result, over that result's norm.
It downloads the models, and needs `make` and a C compiler.
"""

import copy
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
import transformers as hf
from matplotlib import cbook, image
from onnxruntime import quantization as ort
from torch import nn
from torch.export import Dim
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import pyxc
from examples.search.export import Encoder
from tools import benchmark_options
from tools.benchmarks.report import print_table
from tools.bundles import CModel

Inputs = tuple[torch.Tensor, ...]
_SECONDS_IN_TURN = 0.4
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Prepared(NamedTuple):
    in_float32: nn.Module
    workloads: dict[str, Inputs]


def minilm(module: Path, onnx: Path) -> Prepared:
    """Activations are quantized at each call: by torchao per token, by ONNX Runtime per tensor."""
    model, tokenizer = Encoder(_MINILM).eval(), hf.AutoTokenizer.from_pretrained(_MINILM)
    text = torch.tensor(tokenizer(" ".join(topics.values())[:10000], verbose=False).input_ids)

    def sentences(count: int, length: int) -> Inputs:
        ids = text[: count * length].view(count, length)
        return ids, torch.ones_like(ids)

    example, shapes = sentences(2, 9), ({0: Dim("batch"), 1: Dim("length", max=512)},) * 2
    quantize_(quantized := copy.deepcopy(model), Int8DynamicActivationInt8WeightConfig())
    pyxc.export(quantized, example, module, dynamic_shapes=shapes)
    _write_onnx(model, example, shapes, onnx)
    ort.quantize_dynamic(onnx, onnx, ["MatMul"], per_channel=True)
    sizes = [(1, 12), (1, 128), (16, 64)]
    return Prepared(model, {f"MiniLM, {m}x{n} tokens": sentences(m, n) for m, n in sizes})


class _Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels).logits


class _Calibration(ort.CalibrationDataReader):
    def __init__(self, images: list[torch.Tensor]) -> None:
        self._feeds = ({"pixels": each.numpy()} for each in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _crops() -> list[torch.Tensor]:
    """Of the photograph that comes with matplotlib."""
    photo = torch.tensor(image.imread(cbook.get_sample_data("grace_hopper.jpg"))) / 255
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    pixels = ((photo - mean) / deviation).permute(2, 0, 1)[None]
    corners = [(top, left) for top in (0, 70, 140) for left in (0, 30, 60)]
    crops = (pixels[..., top : top + 448, left : left + 448] for top, left in corners)
    return [nn.functional.avg_pool2d(each, 2).contiguous() for each in crops]


def resnet(module: Path, onnx: Path) -> Prepared:
    """Both sides calibrate their activations' ranges on the same images."""
    model, (unseen, *images) = _Classifier().eval(), _crops()
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    traced = torch.export.export(copy.deepcopy(model), (images[0],)).module()
    observed = prepare_pt2e(traced, quantizer)
    for each in images:
        observed(each)
    pyxc.export(convert_pt2e(observed), (images[0],), module)
    _write_onnx(model, (images[0],), None, onnx)
    options = {"per_channel": True, "activation_type": ort.QuantType.QUInt8}
    ort.quantize_static(onnx, onnx, _Calibration(images), ort.QuantFormat.QDQ, **options)
    return Prepared(model, {"ResNet-50, 224x224": (unseen,)})


MODELS = {"minilm": minilm, "resnet": resnet}


def _write_onnx(model: nn.Module, example: Inputs, shapes: object, path: Path) -> None:
    """With the fusions that ONNX Runtime asks for before it quantizes."""
    torch.onnx.export(
        model, example, path, dynamic_shapes=shapes, external_data=False, verbose=False
    )
    ort.quant_pre_process(path, path, skip_symbolic_shape=True)


def _session(path: Path) -> Callable[..., np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def _turn(call: Callable[[], object]) -> float:
    # The other side's threads must have stopped spinning.
    time.sleep(0.1)
    times = list[float]()
    while len(times) < 3 or sum(times) < _SECONDS_IN_TURN:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def rows_of(name: str, folder: Path, rounds: int) -> Iterator[list[str]]:
    module, onnx = folder / "module", folder / "int8.onnx"
    model, workloads = MODELS[name](module, onnx)
    bundle = CModel.of(module, folder / "bundle", "-O2")
    sides = _session(onnx), pyxc.load(module), lambda *arrays: bundle.call("forward", *arrays)[0]
    for title, inputs in workloads.items():
        calls = [functools.partial(side, *(x.numpy() for x in inputs)) for side in sides]
        exact = model(*inputs).numpy()
        errors = [f"{np.linalg.norm(call() - exact) / np.linalg.norm(exact):.1%}" for call in calls]
        theirs, *ours = np.transpose([list(map(_turn, calls)) for _ in range(rounds)])
        ratios = (f"{np.median(theirs / each):.2f}" for each in ours)
        yield [title, f"{np.median(theirs) * 1e3:.1f}", *ratios, *errors]
    bundle.close()


def main() -> None:
    parser = benchmark_options.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    options, rows = benchmark_options.parse_names(parser, "model", MODELS), []
    if options.rounds < 1:
        parser.error("there must be at least one round")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            rows += rows_of(name, Path(folder), options.rounds)
    ours = ["`pyxc.load`", "C bundle"]
    errors = [f"Error, {each}" for each in ("ONNX Runtime", *ours)]
    print_table(["Speed in int8", "ONNX Runtime, ms", *ours, *errors], rows)


if __name__ == "__main__":
    main()
