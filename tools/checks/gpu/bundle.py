"""Builds the cases that `tools.checks.gpu.check` runs: exported modules, less their weights."""

import functools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import pyxc
from pyxc.runtime.bindings import rt
from pyxc.runtime.modules import manifest as manifests
from tools import models
from tools.benchmarks.workloads import WORKLOADS, Workload
from tools.checks.gpu.check import sample_of, seeded

# A model that returns a list, its inputs, and how many calls to check.
Case = tuple[nn.Module, tuple[torch.Tensor, ...], int]

LARGEST_STORED = 4096


class Listed(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        results = self.function(*inputs)
        return [results] if torch.is_tensor(results) else list(results)


class Decoding(Listed):
    """The decoder's cache becomes buffers, and so the module's state."""

    def __init__(self, decoder: Any) -> None:
        super().__init__(decoder.to(torch.device("cpu")))
        for number, layer in enumerate(decoder.cache.layers):
            for part in ("keys", "values", "cumulative_length"):
                self.register_buffer(f"{part}_{number}", getattr(layer, part))

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        for name, buffer in self.named_buffers(recurse=False):
            part, _, number = name.rpartition("_")
            setattr(self.function.cache.layers[int(number)], part, buffer)
        return super().forward(*inputs)


class Training(nn.Module):
    """A step of gradient descent. `make_fx` traces a backward pass, which an export cannot."""

    def __init__(self, model: nn.Module, batch: tuple[torch.Tensor, ...]) -> None:
        super().__init__()
        self.model = model

        def gradients(weights: Any, buffers: Any, x: torch.Tensor, targets: torch.Tensor) -> Any:
            logits = torch.func.functional_call(model, (weights, buffers), x)
            loss = models.classification_loss(logits, targets)
            return loss.detach(), torch.autograd.grad(loss, list(weights.values()))

        self.gradients = make_fx(gradients, tracing_mode="fake")(*self._tensors(), *batch)

    def _tensors(self) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        return dict(self.model.named_parameters()), dict(self.model.named_buffers())

    def forward(self, *batch: torch.Tensor) -> list[torch.Tensor]:
        loss, grads = self.gradients(*self._tensors(), *batch)
        for weight, grad in zip(self.model.parameters(), grads, strict=True):
            weight.sub_(grad, alpha=0.1)
        return [loss]


def from_workload(workload: Workload) -> Case:
    model, batch = workload.make_model().train(workload.kind == "training"), workload.make_batch()
    if workload.kind == "inference":
        return Listed(model), batch, 1
    return Training(model, batch) if workload.kind == "training" else Decoding(model), batch, 3


def elementwise(x: torch.Tensor, odd: torch.Tensor) -> list[torch.Tensor]:
    functions = (torch.exp, torch.tanh, torch.erf, torch.sin, torch.log1p, torch.sigmoid, F.gelu)
    special = [odd * 0, odd.maximum(odd.flip(0)), odd**2.5, odd.isnan(), (odd + 1e9) - 1e9]
    large = [(x * 1e6).cos(), (x * 1e7) % 3.3, x.abs() ** x, x.atan2(x.T), x.round().to(torch.int8)]
    return [*(function(x) for function in functions), *special, *large]


def dtypes(x: torch.Tensor, odd: torch.Tensor) -> list[torch.Tensor]:
    whole = (x * 1e3).long() << 24
    integers = [
        whole // 7,
        whole % 1001,
        whole.short() * 3,
        whole.gt(0).sum(0),
        x.abs().byte() + 250,
    ]
    return [*integers, (x.half() + 1).float(), x.bfloat16().float(), x.double().exp().sum(0)]


def long_loops(x: torch.Tensor, odd: torch.Tensor) -> list[torch.Tensor]:
    long = x.flatten().repeat(40)
    places = (long.abs() * 10).long()
    sums = [long.abs().sum(), long.argmax(), long.abs().cumsum(0), long[None] @ long[:, None]]
    counts = x.new_zeros(100).index_add(0, places, torch.ones_like(long))
    return [*sums, counts, *x.flatten().sort(stable=True), x.softmax(1), x[places[:50]]]


def images(x: torch.Tensor, odd: torch.Tensor) -> list[torch.Tensor]:
    image, filters = x.view(1, 16, 16, 16), x.flatten()[:576].view(16, 4, 3, 3)
    convolved = [
        F.conv2d(image, filters, groups=4, padding=1),
        F.conv_transpose2d(image, filters, stride=2),
    ]
    pooled = [*F.max_pool2d(image, 3, 2, return_indices=True), F.avg_pool2d(image, 2)]
    return [*convolved, *pooled, F.interpolate(image, scale_factor=1.5, mode="bilinear")]


def from_ops(function: Callable[..., Any]) -> Case:
    odd = torch.tensor([0, -0.0, 1, -2, math.inf, -math.inf, math.nan, 1e-30])
    return Listed(function), (torch.randn(64, 64), odd), 1


CASES = {
    **{
        f.__name__: functools.partial(from_ops, f)
        for f in (elementwise, dtypes, long_loops, images)
    },
    **{name: functools.partial(from_workload, each) for name, each in WORKLOADS.items()},
}


def reseed(model: nn.Module) -> dict[str, tuple[list[int], float]]:
    """Replaces each large weight by one of the same spread that `seeded` can make again."""
    recipes = {}
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.numel() > LARGEST_STORED and tensor.dtype is torch.float32:
            recipes[name] = list(tensor.shape), float(tensor.detach().std())
            tensor.data.copy_(torch.from_numpy(seeded(name, *recipes[name])))
    return recipes


def build_case(case: Path, targets: list[str]) -> None:
    torch.manual_seed(0)
    model, inputs, calls = CASES[case.name]()
    recipes = reseed(model)
    pyxc.export(model, inputs, case / "module", targets=targets, check=False)
    manifest, archive = manifests.read(case / "module"), rt.ParameterIndex()
    archive.load(str(case / "module" / manifest["weights"]))
    weights, stored = {}, {}
    for name, entry in archive.items():
        contents = np.frombuffer(entry.file_view, np.uint8)
        is_seeded = name in recipes and seeded(name, *recipes[name]).tobytes() == contents.tobytes()
        weights[name] = recipes[name] if is_seeded else None
        stored |= {} if is_seeded else {name: contents}
    np.savez_compressed(case / "stored.npz", **stored)
    (case / "case.json").write_text(json.dumps({"weights": weights, "calls": calls}))
    with torch.no_grad():
        results = [sample_of(x.numpy()) for _ in range(calls) for x in model(*inputs)]
    named = {f"input{n}": x.numpy() for n, x in enumerate(inputs)}
    np.savez_compressed(
        case / "data.npz", **named, **{f"result{n}": x for n, x in enumerate(results)}
    )
    needed = {build["file"] for build in manifest["programs"]}
    for name in manifest["files"].keys() - needed:
        (case / "module" / name).unlink()


def build(bundle: Path, targets: list[str], names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        raise SystemExit(f"no case is called {min(unknown)}; choose from {', '.join(CASES)}")
    for name in names or CASES:
        build_case(bundle / name, targets)
        print(f"Built {name}", flush=True)
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    print(f"{bundle} holds {size / 1e6:.1f} MB")
